"""The four files that a run leaves in its output folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.files import refuse_foreign, write_own
from titancheck.launch.locks import sole_use
from titancheck.report import junit, markdown, store
from titancheck.report.clean import clean
from titancheck.report.model import Results

PAGE_NAME = "report.html"
OUTDATED = "a later run into this folder was refused, so these results are of an earlier one"
SIGNATURES = {
    store.FILE_NAME: store.SIGNATURE,
    junit.FILE_NAME: junit.SIGNATURE,
    markdown.FILE_NAME: markdown.SIGNATURE,
    PAGE_NAME: '<meta name="generator" content="titancheck',
}


def claim(folder: Path) -> None:
    """Fail before a run if its reports could not be written, and remove those of the last run."""
    with writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        for name, signature in SIGNATURES.items():
            refuse_foreign(folder / name, signature)
        for name in SIGNATURES:
            (folder / name).unlink(missing_ok=True)


def write_reports(results: Results, folder: Path, html: bool, attempt: int | None = None) -> None:
    with writing_to(folder):
        store.save(clean(results), folder)
    write_views(results, folder, html, attempt)


@contextmanager
def holding(folder: Path, owner: str = "") -> Iterator[None]:
    """Keeps other runs out of an output folder."""
    with ExitStack() as held:
        with writing_to(folder):
            folder.mkdir(parents=True, exist_ok=True)
            held.enter_context(sole_use(folder, owner))
        yield


def mark_outdated(folder: Path) -> None:
    """After a refused run. The last one's results stay, but must not pass for those that were asked for."""
    with suppress(UsageError, OSError):
        refuse_foreign(folder / store.FILE_NAME, store.SIGNATURE)
        results = store.load(folder)
        with holding(folder):
            outdated = replace(results, problems=tuple(dict.fromkeys([*results.problems, OUTDATED])))
            write_reports(outdated, folder, html=(folder / PAGE_NAME).exists())


def write_views(results: Results, folder: Path, html: bool, attempt: int | None = None) -> None:
    """All but results.json."""
    results = clean(results)

    def write(name: str, text: str) -> None:
        with writing_to(folder):
            write_own(folder / name, text, SIGNATURES[name])

    write(junit.FILE_NAME, junit.render(results, folder))
    write(markdown.FILE_NAME, markdown.render(results, folder, attempt))
    if html:
        from titancheck.report import page  # Jinja is slow to import

        write(PAGE_NAME, page.render(results, folder))


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(
            f"cannot write to {path}: {error.strerror}. Choose a place that is writable and has room."
        ) from None
