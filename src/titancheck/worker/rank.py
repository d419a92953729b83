"""One rank's life: adapt from outside, run the stack's entry module, and record how it ended."""

import bdb
import faulthandler
import os
import runpy
import signal
import socket
import subprocess
import sys
import time
import traceback
import warnings
from dataclasses import replace
from pathlib import Path

from . import debugger, linecov, loads
from .journal import Journal
from .prepare import prepare
from .probes.reads import Reads
from .protocol import REPLAY, Building, Error, Exit, Hello, Resolved, Subject, Train, Weight
from .redact import redact
from .titan import converters, epochs
from .titan.config import resolving


def train(subject: Subject, request: Train) -> int:
    if not request.records or REPLAY in os.environ:
        _replay(subject, request)
        return 0
    folder, rank = Path(request.records), int(os.environ["RANK"])
    _send_output_to(folder / f"rank{rank}.log")
    stacks = os.open(folder / f"rank{rank}.stack", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, stacks, all_threads=True)
    faulthandler.register(signal.SIGTERM, stacks, all_threads=True, chain=True)
    journal = Journal(folder, rank)
    journal.write(Hello(os.getpid(), socket.gethostname()))
    loads.write_to(journal.path("loaded"))
    if request.coverage:
        linecov.start(request.coverage, str(folder / f"coverage.rank{rank}"))
    code, unread = 0, tuple[str, ...]()
    try:
        unread = _run_entry(subject, request, journal)
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        journal.write(Error(_describe(error), time.time()))
        traceback.print_exc()
        if request.post_mortem and request.terminal and not isinstance(error, bdb.BdbQuit):
            debugger.post_mortem(request.terminal, folder, _describe(error), error.__traceback__)
        code = 1
    finally:
        linecov.stop()
    loads.note_edited_libraries()
    journal.write(Exit(code, _emulated(), unread))
    return code


def _replay(subject: Subject, request: Train) -> None:
    """Under repro.sh, whose terminal the ranks share."""
    journal = None
    if request.records:
        folder = Path(os.environ[REPLAY], Path(request.records).name)
        folder.mkdir(exist_ok=True)
        journal = Journal(folder, int(os.environ["RANK"]))
    terminal = os.ttyname(0) if os.isatty(0) else ""
    _run_entry(subject, replace(request, terminal=terminal, cut_idle=False), journal)


def _describe(error: BaseException) -> str:
    """With its direct cause, since a pipeline stage wraps every error in one that gives only shapes."""
    chain = filter(None, (error, error.__cause__))
    return "\ncaused by ".join(
        redact(traceback.format_exception_only(one)[-1]).strip()[:2000] for one in chain
    )


def _run_entry(subject: Subject, request: Train, journal: Journal | None) -> tuple[str, ...]:
    """Returns the watched settings that nothing read."""
    sys.argv = [subject.entry, *request.source.argv]
    prepare(subject.backend, subject.uses_npu)
    debugger.install(request.terminal, journal.folder if journal else None)
    if request.terminal:
        debugger.lift_timeouts()
    resolutions: list[resolving.Resolution] = []
    watches: list[Reads] = []

    def report(resolved: Resolved) -> Resolved:
        if journal:
            journal.write(resolved)
        for intent, why in resolved.unapplied.items():  # training on would test something else
            sys.exit(f"titancheck: the intent '{intent}' was not applied: {why}")
        return resolved

    def parsed(resolution: resolving.Resolution) -> None:
        resolutions.append(resolution)
        config = report(resolution.record()).config
        converters.watch_modules(config.converters)
        if not (watches or config.compiled or config.seed_checkpoint):  # a compiler would trace the watch
            watches.append(Reads(resolution.settings, request.watched))
        if request.epoch:
            epochs.cut(request.epoch)

    resolving.on_parse(request.source, subject.entry, parsed)
    if journal:
        from .probes import attaching, blanks, causes, lines
        from .titan import weight
        from .titan.trainer import View, on_trainer

        def attach(view: View) -> None:
            if resolutions:
                attaching.attach(view, request, report(resolutions[-1].record(view.config)), journal)

        def refuse_if_too_large(found: Weight) -> None:
            if request.most_bytes and found.held(by_the_host=subject.backend == "cpu") > request.most_bytes:
                journal.write(found)
                sys.exit("titancheck: the model does not fit")

        blanks.install()
        if request.compare_collectives:
            causes.compare_collectives()
        weight.before_allocation(
            refuse_if_too_large, lambda: resolutions[-1].settings.everything() if resolutions else {}
        )
        if request.lines:
            lines.watch(request.lines, journal)
        on_trainer(lambda: journal.write(Building()), attach)
    if request.cut_idle:
        _cut_final_sleep()
    warnings.filterwarnings("ignore", ".*found in sys.modules after import of package", RuntimeWarning)
    # A spawned child (asynchronous checkpoints) imports __main__ again. On cpu that must not be the
    # stack's entry, which cannot be imported without the emulation.
    runpy.run_module(subject.entry, run_name="__main__", alter_sys=subject.backend != "cpu")
    return watches[0].unread if watches else ()


def _cut_final_sleep() -> None:
    """Rank 0 sleeps so that a store which it hosts outlives the others. Ours is hosted by the agent."""
    sleep = time.sleep

    def sleep_unless_final(seconds: float) -> None:
        caller = sys._getframe(1).f_code
        if not (seconds == 2 and caller.co_name == "train" and "torchtitan" in caller.co_filename):
            sleep(seconds)

    time.sleep = sleep_unless_final  # type: ignore[assignment]


def _send_output_to(log: Path) -> None:
    """Through a process of its own, which outlives a crash of this one."""
    reader, writer = os.pipe()
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("logfile.py")), str(log)]
    scribe = subprocess.Popen(command, stdin=reader, stdout=subprocess.PIPE, start_new_session=True)
    assert scribe.stdout
    with scribe.stdout:
        scribe.stdout.read()
    scribe.returncode = 0  # it ends after us, so nothing is to wait for it
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
        os.dup2(writer, stream.fileno())
    os.close(reader)
    os.close(writer)


def _emulated() -> tuple[str, ...]:
    cpu, npu = (sys.modules.get(f"{__package__}.{name}") for name in ("cpu", "npu"))
    return tuple(sorted({*getattr(cpu, "stand_ins", ()), *getattr(npu, "calls", ())}))
