from pathlib import Path

import pytest

from titancheck.report import store


@pytest.fixture
def sample_folder():
    """Frozen: every later release must open it. A new format gets a new folder."""
    return Path(__file__).parents[2] / "samples" / "results_format_1"


@pytest.fixture
def sample(sample_folder):
    return store.load(sample_folder)
