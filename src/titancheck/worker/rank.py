"""One rank's life: adapt from outside, run the stack's entry module, and record how it ended."""

import faulthandler
import os
import runpy
import signal
import socket
import sys
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

from .journal import Journal
from .prepare import prepare


def train(spec: dict[str, Any]) -> int:
    if "records" not in spec:  # repro.sh
        _run_entry(spec, None)
        return 0
    folder, rank = Path(spec["records"]), int(os.environ["RANK"])
    _send_output_to(folder / f"rank{rank}.log")
    stacks = os.open(folder / f"rank{rank}.stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stacks, all_threads=True)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=True, chain=True)
    journal = Journal(folder, rank)
    journal.write("hello", pid=os.getpid(), host=socket.gethostname())
    code = 0
    try:
        _run_entry(spec, journal)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        journal.write("error", text=_describe(error))
        traceback.print_exc()
        code = 1
    journal.write("exit", code=code, emulated=_emulated())
    return code


def _describe(error: BaseException) -> str:
    """With its direct cause, since a pipeline stage wraps every error in one that gives only shapes."""
    chain = filter(None, (error, error.__cause__))
    return "\ncaused by ".join(traceback.format_exception_only(one)[-1].strip()[:2000] for one in chain)


def _run_entry(spec: dict[str, Any], journal: Journal | None) -> None:
    sys.argv = [spec["entry"], *spec["argv"]]
    measure = spec.get("coverage")
    if measure:
        from . import linecov

        linecov.start(measure, str(Path(spec["records"]) / f"coverage.rank{os.environ['RANK']}"))
    try:
        prepare(spec["backend"], spec["uses_npu"])
        from . import adapters

        adapter = adapters.current()
        adapter.configure(spec)
        if journal:
            from .probes import blanks
            from .probes.attaching import attach

            blanks.install()
            adapter.on_trainer(lambda view: attach(view, spec, journal))
        if spec.get("cut_idle"):
            _cut_final_sleep(adapter)
        warnings.filterwarnings("ignore", ".*found in sys.modules after import of package", RuntimeWarning)
        # A spawned child (asynchronous checkpoints) imports __main__ again. On cpu that must not be the
        # stack's entry, which cannot be imported without the emulation.
        runpy.run_module(spec["entry"], run_name="__main__", alter_sys=spec["backend"] != "cpu")
    finally:
        if measure:
            linecov.stop()


def _cut_final_sleep(adapter: Any) -> None:
    """Rank 0 sleeps so that a store which it hosts outlives the others. Ours is hosted by the agent."""
    sleep = time.sleep

    def sleep_unless_final(seconds: float) -> None:
        if not adapter.is_final_sleep(sys._getframe(1), seconds):
            sleep(seconds)

    time.sleep = sleep_unless_final  # type: ignore[assignment]


def _send_output_to(log: Path) -> None:
    descriptor = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(descriptor, stream.fileno())
    os.close(descriptor)


def _emulated() -> list[str]:
    cpu, npu = (sys.modules.get(f"{__package__}.{name}") for name in ("cpu", "npu"))
    return sorted({*getattr(cpu, "stand_ins", ()), *getattr(npu, "calls", ())})
