"""titancheck init: what a repository needs to run titancheck. Files that are there stay as they are."""

import argparse
import codecs
import json
import os
import shlex
import tomllib
from importlib import metadata
from pathlib import Path

from titancheck.errors import ExitCode, UsageError
from titancheck.files import read_text, read_toml, write_atomic
from titancheck.report.write import writing_to
from titancheck.worker.checkout import package_in
from titancheck.worker.redact import redact

DATA = Path(__file__).parent.parent / "data"
SETTINGS = {"cases": "titancheck_cases.py", "config_path": "base_test.toml"}
GITHUB_WORKFLOW = ".github/workflows/titancheck.yml"
GITLAB_JOBS = ".gitlab/titancheck.yml"
GITCODE_SCRIPT, GITCODE_BESIDE = ".ci/smoke_test.sh", ".ci/titancheck.sh"
GITLAB_INCLUDE = f"include:\n  - local: {GITLAB_JOBS}\n"
_MERGE_BASE = {
    "github": "${{ github.base_ref && format('origin/{0}', github.base_ref) || '' }}",
    "gitlab": "$CI_MERGE_REQUEST_DIFF_BASE_SHA",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", type=Path, default=Path(), metavar="DIR", help="the repository (default: here)")
    add(
        "--ci",
        choices=["github", "gitlab", "gitcode", "none"],
        help="default: gitlab if only that is in use, else github",
    )
    add("--source", help="where CI installs titancheck from: a git URL, or a path in the repository")


def main(args: argparse.Namespace) -> int:
    folder = args.folder
    uses_gitlab = (folder / ".gitlab-ci.yml").exists()
    ci = args.ci or ("gitlab" if uses_gitlab and not (folder / ".github").exists() else "github")
    if args.source and redact(args.source) != args.source:
        raise UsageError("--source holds a credential, which would be committed. Give the URL without it.")
    source = args.source or _installed_from()
    project = folder / "pyproject.toml"
    settings = _settings_of(project)  # a broken file stops us before anything is written

    starters = {"cases": DATA / "init" / "cases.py.txt", "config_path": DATA / "base_test.toml"}
    # A project whose settings already name a file has no use for our starter.
    files = {SETTINGS[key]: read_text(path) for key, path in starters.items() if key not in (settings or {})}
    workflows = _workflows(ci, source, folder)
    written = [name for name, text in (files | workflows).items() if _create(folder / name, text)]
    todo = _add_settings(project, settings)

    if ci == "gitlab" and uses_gitlab and GITLAB_JOBS in written:
        todo.append(f"add this to .gitlab-ci.yml:\n{GITLAB_INCLUDE.rstrip()}")
    if GITCODE_BESIDE in written:
        todo.append(f"in {GITCODE_SCRIPT}, before its closing line, add: bash {GITCODE_BESIDE}")
    if not source and workflows.keys() & set(written):
        todo.append("for CI, set the variable TITANCHECK_SOURCE there to a git URL or wheel of titancheck")
    todo.append("titancheck run out" + ("" if folder == Path() else f", in {folder}"))
    print("\n".join(f"next: {step}" for step in todo))
    return ExitCode.PASSED


def _workflows(ci: str, source: str, folder: Path) -> dict[str, str]:
    def fill(template: str, value: str) -> str:
        text = read_text(DATA / "init" / template)
        text = text.replace("@AGAINST@", json.dumps(_MERGE_BASE[ci] if package_in(folder) else ""))
        return text.replace("@SOURCE@", json.dumps(value, ensure_ascii=False))

    if ci == "github":
        return {GITHUB_WORKFLOW: fill("github.yml", source or "${{ vars.TITANCHECK_SOURCE }}")}
    if ci == "gitlab":
        return {GITLAB_JOBS: fill("gitlab.yml", source), ".gitlab-ci.yml": GITLAB_INCLUDE}
    if ci == "gitcode":
        script = folder / GITCODE_SCRIPT
        is_theirs = script.is_file() and b"titancheck run" not in script.read_bytes()
        text = read_text(DATA / "init" / "gitcode.sh").replace("@SOURCE@", shlex.quote(source))
        return {GITCODE_BESIDE if is_theirs else GITCODE_SCRIPT: text}
    return {}


def _installed_from() -> str:
    """The git URL and commit of this copy, if pip recorded one that another machine could use."""
    try:
        origin = json.loads(metadata.distribution("titancheck").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    url = origin.get("url", "")
    if "vcs_info" not in origin or url.startswith("file:") or redact(url) != url:
        return ""
    return f"{origin['vcs_info']['vcs']}+{url}@{origin['vcs_info']['commit_id']}"


def _create(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        print(f"kept  {path}")
        return False
    with writing_to(path):
        write_atomic(path, text)
    print(f"wrote {path}")
    return True


def _settings_of(project: Path) -> dict[str, object] | None:
    tools = read_toml(project).get("tool", {}) if project.exists() else {}
    if not isinstance(tools, dict) or not isinstance(tools.get("titancheck", {}), dict):
        raise UsageError(f"{project}: tool.titancheck is not a table. Correct it.")
    table = tools.get("titancheck")
    return None if table is None else {key.replace("-", "_"): value for key, value in table.items()}


def _add_settings(project: Path, present: dict[str, object] | None) -> list[str]:
    """Append our table where that is safe. Returns what is left for the user to do."""
    lines = [f'{key} = "{value}"' for key, value in SETTINGS.items() if key not in (present or {})]
    table = "\n".join(["[tool.titancheck]", *lines, ""])
    if not project.exists():
        _create(project, table)
        return []
    before = project.read_bytes()
    if present is None and _can_append(project, table):
        addition = ("\n" if before.endswith(b"\n") else "\n\n") + table
        with writing_to(project):  # resolved, so that a link stays one
            ending = "\r\n" if b"\r\n" in before else "\n"
            write_atomic(project.resolve(), before + addition.replace("\n", ending).encode())
        print(f"added [tool.titancheck] to the end of {project}")
        return []
    print(f"kept  {project}")
    return [f"add these settings to {project}:\n{table.rstrip()}"] if lines else []


def _can_append(project: Path, table: str) -> bool:
    try:
        tomllib.loads(f"{read_text(project)}\n{table}")
    except tomllib.TOMLDecodeError:  # `tool` is an inline table
        return False
    return not project.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
