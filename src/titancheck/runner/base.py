"""The stack as it was at another commit, for --base, --against and bisect."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path

from titancheck.errors import UsageError
from titancheck.runner.checkout import Checkout, find_checkout


@dataclass(frozen=True)
class BaseTree:
    checkout: Checkout
    root: Path

    def moved(self, path: Path) -> Path:
        """A path in the checkout as it lies in this tree; any other as it is."""
        path, origin = path.resolve(), self.checkout.root
        return self.root / path.relative_to(origin) if path.is_relative_to(origin) else path

    @property
    def clone(self) -> Checkout:
        return Checkout(self.root, tuple(map(self.moved, self.checkout.sources)))

    def switch(self, commit: str) -> None:
        """For a tree from `own_clone`."""
        self.clone.reset_to(commit)
        _link_untracked(self.checkout, self.root)

    def search_path(self, given: str) -> str:
        """A PYTHONPATH like `given` that finds the stack in this tree."""
        entries = [Path(entry) for entry in given.split(os.pathsep) if entry]
        # The sources' own folders are for an editable install, which PYTHONPATH goes before.
        entries += [source.parent for source in self.checkout.sources]
        return os.pathsep.join(dict.fromkeys(str(self.moved(entry)) for entry in entries))

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Whatever this process starts meanwhile imports the stack from here."""
        given, cwd = os.environ.get("PYTHONPATH"), self.moved(Path.cwd())
        cwd.mkdir(parents=True, exist_ok=True)
        os.environ["PYTHONPATH"] = self.search_path(given or "")
        try:
            with chdir(cwd):  # the working directory comes first on a rank's path
                yield
        finally:
            del os.environ["PYTHONPATH"]
            os.environ.update({} if given is None else {"PYTHONPATH": given})


def find_base(sources: Sequence[Path], ref: str, flag: str = "--base") -> tuple[Checkout, str]:
    """The stack's checkout, and the commit that `ref` names there. Quick, so call it before anything runs."""
    checkout = find_checkout(sources)
    if checkout is None:
        raise UsageError(
            f"{flag} needs the stack in a git checkout, and none tracks {' or '.join(map(str, sources))}. "
            "Put your checkout on PYTHONPATH, or install it with 'pip install -e'."
        )
    return checkout, checkout.commit(ref, flag)


@contextmanager
def base_tree(checkout: Checkout, commit: str) -> Iterator[BaseTree]:
    with tempfile.TemporaryDirectory(prefix="titancheck-base-") as scratch:
        root = Path(scratch).resolve() / checkout.root.name
        checkout.export(commit, root)
        _link_untracked(checkout, root)
        yield BaseTree(checkout, root)


@contextmanager
def own_clone(checkout: Checkout) -> Iterator[BaseTree]:
    """A tree that is a checkout too, and that borrows this one's commits."""
    with tempfile.TemporaryDirectory(prefix="titancheck-base-") as scratch:
        root = Path(scratch).resolve() / checkout.root.name
        checkout.clone(root)
        yield BaseTree(checkout, root)


def _link_untracked(checkout: Checkout, root: Path) -> None:
    """Data, tokenizers and built files are in no commit, yet the base needs them. New code stays out."""
    ignored = set(checkout.untracked(ignored_only=True))
    for path in sorted({*checkout.untracked(ignored_only=False), *ignored}):
        link = root / path.relative_to(checkout.root)
        new_code = path not in ignored and any(path.is_relative_to(source) for source in checkout.sources)
        if new_code or "__pycache__" in path.parts or os.path.lexists(link):
            continue
        if link.parent.resolve().is_relative_to(root):  # never through a link, into the user's folder
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
