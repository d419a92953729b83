import shutil
from pathlib import Path

import pytest
from planting import SMALL

from titancheck import OverrideDefinitions


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working directory, with a space in its path, from which the trainer can import the meddler."""
    path = tmp_path_factory.mktemp("gate") / "with a space"
    path.mkdir()
    shutil.copy(Path(__file__).with_name("meddler.py"), path)
    return path


@pytest.fixture(scope="session")
def case():
    def make(name, *arguments, meddle=None, env=None, **more):
        env = (env or {}) | ({"MEDDLE": meddle} if meddle else {})
        runs = [[SMALL, "--experimental.custom_import meddler", *arguments]]
        return OverrideDefinitions(
            runs, name, name, stack="torchtitan", env_vars=env, **{"checks": [], **more}
        )

    return make
