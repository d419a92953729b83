"""Runs upstream torchtitan's unit tests against the chosen stack. Arguments go to pytest."""

import contextlib
import gc
import multiprocessing
import os
import sys
from pathlib import Path
from unittest import mock

import pytest

from titancheck.cases.upstream import find_checkout
from titancheck.errors import ExitCode, UsageError
from titancheck.pytest_plugin.distributed import prepare_stack

PROJECT = Path(__file__).parents[3]
CORPUS = "tests/assets/c4_test/data.json"


class Upstream:
    """Marks the tests that cannot pass here, and runs the rest inside the checkout, whose files they read."""

    def __init__(self, checkout):
        self.checkout = checkout

    def pytest_collection_modifyitems(self, items):
        import torch

        online = pytest.mark.skip(reason="it needs the Hugging Face Hub")
        absent = not (self.checkout / CORPUS).is_file()
        with_corpus = pytest.mark.skipif(absent, reason=f"the checkout lacks {CORPUS}")
        marks = {
            "test_download_and_build_tokenizer": online,
            "test_list_files": online,
            "test_c4_resumption": with_corpus,
            "test_build_dataloader_with_job_config": with_corpus,
            "test_flops": pytest.mark.xfail(
                torch.__version__.startswith("2.13."),
                reason="torch 2.13 refuses the operators that FlopCounterMode adds to a recomputation",
                raises=RuntimeError,
                strict=True,
            ),
        }
        for item in items:
            for name, mark in marks.items():
                if item.name.startswith(name):
                    item.add_marker(mark)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self):
        from torch.testing._internal.common_distributed import MultiProcessTestCase

        # A spawned rank would start without the backend and the stack's patches.
        def fork(test):
            gc.collect()  # a rank would abort if it freed an earlier test's gloo group
            test._start_processes(multiprocessing.get_context("fork").Process)

        with (
            contextlib.chdir(self.checkout),
            mock.patch.object(MultiProcessTestCase, "_spawn_processes", fork),
        ):
            return (yield)


def main(arguments):
    os.environ["HF_HUB_OFFLINE"] = "1"
    sys.dont_write_bytecode = True
    try:
        checkout = find_checkout(PROJECT)
        prepare_stack()
    except (UsageError, pytest.UsageError) as error:
        print(f"error: {error}", file=sys.stderr)
        return ExitCode.USAGE_ERROR
    import torchtitan  # noqa: F401 - the stack's, before pytest puts the checkout on the path

    own = ["-c", os.devnull, "--rootdir", str(checkout), "-p", "no:cacheprovider", "--disable-warnings"]
    return pytest.main([*own, str(checkout / "tests/unit_tests"), *arguments], [Upstream(checkout)])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
