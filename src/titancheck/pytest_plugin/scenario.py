"""The fixture through which a test of the user's own gets a checked scenario."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from titancheck.errors import UsageError

if TYPE_CHECKING:
    from titancheck.plan.scenarios import Placement


@pytest.fixture
def titancheck_scenario(request: pytest.FixtureRequest) -> "Callable[..., Placement]":
    """place(name, *options, file=None, static=False): the devices by role. A problem fails, never skips."""
    # Every pytest session loads this plugin, and few use the fixture.
    from titancheck.cases.arguments import parse_overrides
    from titancheck.plan.scenarios import scenario_for_case
    from titancheck.plan.settings import load_settings

    def place(name: str, *options: str, file: str | Path | None = None, static: bool = False) -> "Placement":
        try:
            settings = load_settings(start=request.config.invocation_params.dir)
            if file is not None:
                settings = replace(settings, scenarios=request.path.parent / file)
            return scenario_for_case(settings, name, parse_overrides(options), static=static)
        except UsageError as error:
            raise pytest.fail.Exception(f"error: {error}", pytrace=False) from None

    return place
