"""A git repository that holds a copy of the trainer, and commands that test it."""

import os
import subprocess
import sys

from planting import copy_of_trainer, edit


class Repository:
    def __init__(self, home):
        self.home, self.root = home, home / "my fork"
        copy_of_trainer(self.root)
        (self.root / ".gitignore").write_text("__pycache__/\n")
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("TITANCHECK_")}
        self.env |= {
            "PYTHONPATH": str(self.root),
            "TITANCHECK_BACKEND": "cpu",
            "TITANCHECK_STACK": "torchtitan",
            "TITANCHECK_CACHE_DIR": str(home / "cache"),
            "TITANCHECK_POOL_DIR": str(home / "pool"),
        }
        self.git("init", "--initial-branch=main")
        self.commit()

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", self.root, *identity, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()

    def commit(self, subject="a change", *edits):
        self.edit(*edits)
        self.git("add", ".")
        self.git("commit", "--no-gpg-sign", "-m", subject)
        return self.git("rev-parse", "HEAD")

    def edit(self, *edits):
        edit(self.root / "torchtitan", edits)

    def start(self, *arguments):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen([sys.executable, "-m", *arguments], env=self.env, cwd=self.home, **output)

    def finish(self, process, code):
        said = process.communicate()[0]
        assert process.returncode == code, said
        return said

    def titancheck(self, *arguments, code=0):
        return self.finish(self.start("titancheck", *arguments), code)
