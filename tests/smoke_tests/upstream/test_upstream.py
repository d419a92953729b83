"""Upstream torchtitan's own integration cases, under the chosen stack."""

import os
from pathlib import Path

from titancheck.cases import upstream
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.settings import load_settings

CHECKOUT = upstream.find_checkout(Path(__file__).parents[3])
BASE_CONFIG = CHECKOUT / upstream.BASE_CONFIG


def generate_smoke_tests():
    settings = load_settings()
    target = find_target(settings)
    return upstream.upstream_cases(
        CHECKOUT,
        target.backend,
        npu_stack=find_stack(target, settings.stack).uses_npu,
        suite=os.environ.get("UPSTREAM_TEST_SUITE") or "all",
        names=os.environ.get("UPSTREAM_TEST_NAME") or "all",
    )
