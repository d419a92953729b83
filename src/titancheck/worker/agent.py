"""Does for one job what torchrun's agent does, but forks the ranks from the warm parent.

torch's own agent starts its store's thread before the ranks, and polls them ten times a second. So the
ranks are forked here, and what is taken from torch elastic is its store and its contract with the ranks.
"""

import atexit
import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import NoReturn

from . import protocol, tasks
from .protocol import Fork

HOST = "127.0.0.1"


def rank_variables(rank: int, ranks: int, port: int) -> dict[str, str]:
    values = {
        **dict.fromkeys(("RANK", "LOCAL_RANK", "ROLE_RANK"), rank),
        **dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"), ranks),
        "GROUP_RANK": 0,
        "GROUP_WORLD_SIZE": 1,
        "ROLE_NAME": "default",
        "MASTER_ADDR": HOST,
        "MASTER_PORT": port,
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_USE_AGENT_STORE": True,
        "TORCHELASTIC_ERROR_FILE": os.devnull,
        "TORCHELASTIC_SIGNALS_TO_HANDLE": "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    }
    return {name: str(value) for name, value in values.items()}


def run(connection: socket.socket, reseed: bool) -> NoReturn:
    """Serve the request on `connection`, and answer with the exit code. Its closing stops the job."""
    try:
        with connection.makefile() as reader:
            job = protocol.loads(Fork, reader.readline())
        log = os.open(job.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _supervise(job, connection, reseed)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)


def _supervise(job: Fork, connection: socket.socket, reseed: bool) -> None:
    import torch.distributed as dist

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    # Listening before the fork lets ranks connect at once, with no retry and its back-off.
    listeners = [socket.create_server((HOST, job.port))] if 0 in job.share else []
    alive: dict[int, int] = {}
    for rank in job.share:
        if (pid := os.fork()) == 0:
            for inherited in (*listeners, connection):
                inherited.close()
            _become_rank(job, rank, reseed)
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        alive[pid] = rank
    groups = list(alive)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    try:
        stores = [
            dist.TCPStore(
                HOST, job.port, is_master=True, wait_for_workers=False, master_listen_fd=one.detach()
            )
            for one in listeners
        ]
        while not (failed := _reap(alive, say=True)) and alive:
            if connection.fileno() in select.select([connection.fileno(), wake], [], [])[0]:
                return
            os.read(wake, 512)
        if failed and job.ranks > 1:
            time.sleep(0.1)  # as under torchrun, the others get a moment to print their errors
        with contextlib.suppress(OSError):
            connection.sendall(b"%d\n" % failed)
            connection.recv(1)  # the other parent's ranks need the store until the whole job is over
        del stores
    finally:
        _signal(groups, signal.SIGTERM)
        deadline = time.monotonic() + job.grace
        while alive and time.monotonic() < deadline:
            time.sleep(0.01)
            _reap(alive, say=False)
        _signal(groups, signal.SIGKILL)  # also what the ranks left behind, such as loader workers
        for pid in alive:
            os.waitpid(pid, 0)


def _reap(alive: dict[int, int], say: bool) -> bool:
    failed = False
    for pid in list(alive):
        done, status = os.waitpid(pid, os.WNOHANG)
        if done:
            rank, code = alive.pop(pid), os.waitstatus_to_exitcode(status)
            failed |= code != 0
            if code and say:
                how = (
                    f"exited with code {code}" if code > 0 else f"was killed by {signal.Signals(-code).name}"
                )
                print(f"[titancheck] rank {rank} {how}", flush=True)
    return failed


def _signal(groups: list[int], number: int) -> None:
    for group in groups:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)


def _become_rank(job: Fork, rank: int, reseed: bool) -> NoReturn:
    import numpy
    import torch

    code = 1
    try:
        os.setpgid(0, 0)
        os.chdir(job.cwd)
        os.environ.update(job.env)
        # A question to the stack is no rank, and must not pass for one.
        if isinstance(request := protocol.read_spec(Path(job.spec))[1], protocol.Train):
            os.environ.update(rank_variables(rank, job.ranks, job.port))
            os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
        if reseed:  # one inherited state on all ranks would hide a forgotten seed
            torch.default_generator.seed()
            numpy.random.seed()
        code = tasks.main(Path(job.spec))
        if isinstance(request, protocol.Train) and request.unload:
            ctypes.pythonapi.Py_Exit(code)
        # The orderly part of an interpreter's exit; unloading torch would take another half second.
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        os._exit(code)
