"""The fine-tuning gate, a case for each stage. TITANCHECK_SFT_RECIPE names another recipe."""

import os

from titancheck.sft.recipe import DEFAULT, load_recipe
from titancheck.sft.stages import stages_for


def generate_smoke_tests():
    return stages_for(load_recipe(os.environ.get("TITANCHECK_SFT_RECIPE") or DEFAULT))
