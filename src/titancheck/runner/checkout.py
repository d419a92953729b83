"""The git checkout that holds the stack. Nothing here writes to the user's, or to its .git."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from titancheck.environ import environment
from titancheck.errors import UsageError

# A git hook sets these for the repository that it serves, which need not be the stack's.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")
_NO_SIDE_EFFECTS = (
    *("-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false"),
    *("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false"),
)


@dataclass(frozen=True)
class Checkout:
    root: Path
    sources: tuple[Path, ...]  # those of the stack that it tracks, resolved

    def commit(self, ref: str, flag: str) -> str:
        if not (found := self.find(ref)):
            raise UsageError(
                f"{flag} is '{ref}', which is no commit in {self.root}. "
                "Check the name; in a shallow clone, fetch it first."
            )
        return found

    def find(self, ref: str) -> str:
        """The commit that `ref` names; empty if there is none."""
        found = _git(self.root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        return "" if found.returncode else found.stdout.decode().strip()

    def fork_point(self, ref: str, commit: str) -> str:
        """Where HEAD left the branch that `ref` names. Any other kind of name stands for `commit` itself."""
        name = self._text("rev-parse", "--symbolic-full-name", "--end-of-options", ref).splitlines()[-1:]
        if not "".join(name).startswith(("refs/heads/", "refs/remotes/")):
            return commit
        if (found := _git(self.root, "merge-base", "HEAD", commit)).returncode:
            raise UsageError(
                f"HEAD and {ref} have no commit in common. In a shallow clone, run 'git fetch --unshallow'."
            )
        return found.stdout.decode().strip()

    def between(self, first: str, last: str) -> list[str]:
        """The commits after `first`, oldest first. A merge stands for all that it brought in."""
        if _git(self.root, "merge-base", "--is-ancestor", first, last).returncode:
            return []
        return self._text("rev-list", "--first-parent", "--reverse", f"{first}..{last}").split()

    def subject(self, commit: str) -> str:
        return self._text("log", "-1", "--format=%s", commit)

    def files_of(self, commit: str) -> list[str]:
        """That it changed, those of the stack first."""
        files = self._paths("diff", "-z", "--name-only", f"{commit}^", commit)
        files.sort(key=lambda file: not any(map(file.is_relative_to, self.sources)))
        return [str(file.relative_to(self.root)) for file in files]

    def author_of(self, file: str, line: int, commit: str) -> str:
        """The commit that wrote the line as it stands in `commit`."""
        return self._text(
            "blame", "--porcelain", "--first-parent", f"-L{line},{line}", commit, "--", file
        ).split()[0]

    def clone(self, folder: Path) -> None:
        self._ask("clone", "--quiet", "--shared", "--no-checkout", "--", str(self.root), str(folder))

    def reset_to(self, commit: str) -> None:
        """Only for a clone of our own: it drops every edit."""
        self._ask("clean", "--quiet", "-ffdx", "--exclude=__pycache__")
        self._ask("checkout", "--quiet", "--force", "--detach", commit)

    def new_files(self) -> list[Path]:
        """Neither tracked nor ignored; a folder stands for all in it."""
        return self._paths(
            "ls-files", "-z", "--others", "--exclude-standard", "--directory", "--no-empty-directory"
        )

    def changed_since(self, commit: str) -> list[Path]:
        """Tracked files that differ from `commit`, staged or not, and new files of the stack."""
        with tempfile.TemporaryDirectory(prefix="titancheck-") as scratch:
            # `git diff` refreshes the index as it goes, so it gets a copy.
            own = os.fsdecode(self._ask("rev-parse", "--git-path", "index")).rstrip("\n")
            index = Path(shutil.copy2(self.root / own, Path(scratch, "index")))
            differing = self._paths("diff", "-z", "--name-only", "--no-renames", commit, "--", index=index)
        within = list(map(str, self.sources))
        new = self._paths("ls-files", "-z", "--others", "--exclude-standard", "--", *within) if within else []
        return sorted(path for path in {*differing, *new} if "__pycache__" not in path.parts)

    def describe(self) -> str:
        commit = self.commit("HEAD", "the commit")[:9]
        return f"{commit} with edits" if self.changed_since("HEAD") else commit

    def content(self, commit: str, path: Path) -> bytes | None:
        """None if the file was not there."""
        found = _git(self.root, "cat-file", "blob", f"{commit}:{path.relative_to(self.root).as_posix()}")
        return None if found.returncode else found.stdout

    def untracked(self, *, ignored_only: bool) -> list[Path]:
        """What git does not track; a folder stands for all in it."""
        only = ("--ignored", "--exclude-standard") if ignored_only else ()
        return self._paths("ls-files", "-z", "--others", "--directory", *only)

    def export(self, commit: str, tree: Path) -> None:
        """Write out `commit`. `git worktree` would note that in .git, and `git archive` omits files."""
        with tempfile.TemporaryDirectory(prefix="titancheck-") as scratch:
            index = Path(scratch, "index")
            self._ask("read-tree", commit, index=index)
            self._ask("checkout-index", "--all", f"--prefix={tree.absolute()}/", index=index)

    def _text(self, *arguments: str) -> str:
        return self._ask(*arguments).decode(errors="replace").strip()

    def _paths(self, *arguments: str, index: Path | None = None) -> list[Path]:
        names = self._ask(*arguments, index=index).split(b"\0")
        return [self.root / os.fsdecode(name) for name in names if name]

    def _ask(self, *arguments: str, index: Path | None = None) -> bytes:
        done = _git(self.root, *arguments, index=index)
        if done.returncode:
            raise _failure(self.root, done)
        return done.stdout


def find_checkout(sources: Sequence[Path]) -> Checkout | None:
    """Of the checkouts that track a source: the one that we stand in, else that of the first source."""
    tracked: dict[Path, list[Path]] = {}
    for source in dict.fromkeys(source.resolve() for source in sources):
        folder = source if source.is_dir() else source.parent
        top = _git(folder, "rev-parse", "--show-toplevel")
        if b"dubious ownership" in top.stderr:  # usual in a container, and no sign that there is no checkout
            raise _failure(folder, top)
        # An installed package may lie inside a repository too, in its .venv.
        if not top.returncode and _git(folder, "ls-files", "--", str(source)).stdout:
            tracked.setdefault(Path(os.fsdecode(top.stdout).rstrip("\n")), []).append(source)
    here = [root for root in tracked if Path.cwd().is_relative_to(root)]
    return next((Checkout(root, tuple(tracked[root])) for root in (*here, *tracked)), None)


def checkouts_of(sources: Sequence[Path]) -> list[Checkout]:
    """Those that track a source, and the project's own, which holds the working directory."""
    found: dict[Path, tuple[Path, ...]] = {}
    for checkout in filter(None, (find_checkout([source]) for source in sources)):
        found[checkout.root] = (*found.get(checkout.root, ()), *checkout.sources)
    if not (top := _git(Path.cwd(), "rev-parse", "--show-toplevel")).returncode:
        found.setdefault(Path(os.fsdecode(top.stdout).rstrip("\n")), ())
    return [Checkout(root, tracked) for root, tracked in found.items()]


def checkouts_knowing(sources: Sequence[Path], ref: str) -> list[Checkout]:
    """A submodule need not know the project's branch. Where none does, all: each then refuses it by name."""
    checkouts = checkouts_of(sources)
    return [one for one in checkouts if one.find(ref)] or checkouts


def commits_of(sources: Sequence[Path]) -> dict[str, str]:
    """By the name of each package that git tracks; "project" is the checkout that holds none."""
    commits: dict[str, str] = {}
    with contextlib.suppress(UsageError):  # without git, or before the first commit, there is none to name
        for checkout in checkouts_of(sources):
            commits |= dict.fromkeys(
                [one.name for one in checkout.sources] or ["project"], checkout.describe()
            )
    return commits


def _git(folder: Path, *arguments: str, index: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in environment().items() if name not in _HOOK_VARIABLES}
    env |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_LITERAL_PATHSPECS": "1", "LC_ALL": "C"}
    if index:
        env["GIT_INDEX_FILE"] = str(index)
    command = ["git", "-C", str(folder), *_NO_SIDE_EFFECTS, *arguments]
    try:
        return subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True)
    except FileNotFoundError:
        raise UsageError("this option needs git, which is not on PATH. Install it.") from None


def _failure(folder: Path, done: subprocess.CompletedProcess[bytes]) -> UsageError:
    return UsageError(f"git failed in {folder}: {' '.join(done.stderr.decode(errors='replace').split())}")
