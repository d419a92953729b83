import runpy
from pathlib import Path

import pytest

from titancheck.cases.upstream import find_checkout
from titancheck.errors import UsageError

PROJECT = Path(__file__).parents[3]


def test_the_table_of_upstreams_cases_is_current():
    try:
        checkout = find_checkout(PROJECT)
    except UsageError:
        pytest.skip("the table is made from a checkout of torchtitan, and there is none")
    if (checkout / "assets/version.txt").read_text().strip() != "0.2.2":
        pytest.skip("the table is of v0.2.2, and the checkout is not")
    script = runpy.run_path(str(PROJECT / "scripts/suites.py"))
    page = script["PAGE"].read_text("utf-8")
    assert "| features | `default` |" in page
    assert page == script["current"](page, checkout), "run: python scripts/suites.py"
