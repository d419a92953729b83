"""The fine-tuning gate, a test for each stage. TITANCHECK_SFT_RECIPE names another recipe."""

import contextlib
import os

import pytest

from titancheck.errors import UsageError
from titancheck.pytest_plugin.request import RESULT, RUN, request_of
from titancheck.report.gate import PASSED
from titancheck.report.store import case_to_json
from titancheck.report.terminal import describe_failure
from titancheck.sft.pipeline import STAGES, open_pipeline
from titancheck.sft.recipe import DEFAULT, load_recipe


@pytest.fixture(scope="module")
def pipeline(pytestconfig):
    request = request_of(pytestconfig)
    with contextlib.ExitStack() as stack:
        try:
            recipe = load_recipe(os.environ.get("TITANCHECK_SFT_RECIPE") or DEFAULT)
            # Under xdist, a second worker waits for the first, and reuses its stages.
            opened = stack.enter_context(open_pipeline(recipe, request.settings, request.out, wait=True))
        except UsageError as error:
            request.findings.refusal = str(error)
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        yield opened


@pytest.mark.parametrize("stage", STAGES)
def test_stage(stage, pipeline, titancheck_out, record_property):
    result = pipeline.result(stage)
    record_property(RESULT, case_to_json(result))
    record_property(RUN, {"environment": pipeline.environment})
    if result.status not in PASSED:
        pytest.fail(describe_failure(result, titancheck_out), pytrace=False)
