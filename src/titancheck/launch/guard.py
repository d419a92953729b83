"""`guard.py GRACE LOG COMMAND...` ends all descendants when the command exits or our input closes.

The kernel closes that pipe even when titancheck dies of SIGKILL, so nothing outlives it.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import threading
import time

import psutil

from titancheck.worker.logfile import Log

PR_SET_CHILD_SUBREAPER = 36


def end_descendants(grace: float) -> None:
    me = psutil.Process()
    asked: set[psutil.Process] = set()
    deadline = time.monotonic() + grace
    while (alive := me.children(recursive=True)) and time.monotonic() < deadline + 10:
        for process in alive:
            with contextlib.suppress(psutil.Error):
                if time.monotonic() > deadline:
                    process.kill()
                elif process not in asked:
                    process.terminate()
        asked.update(alive)
        psutil.wait_procs(alive, timeout=0.1)


def reap_orphans(but: int) -> None:
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != but:
        os.waitpid(ended.si_pid, 0)


def main() -> int:
    grace, log, command = float(sys.argv[1]), sys.argv[2], sys.argv[3:]
    if sys.platform == "linux":
        # torchrun gives each rank a session of its own; adopting orphans keeps them in our tree.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE if log else None,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    scribe = child.stdout and threading.Thread(
        target=Log(log).copy, args=[child.stdout.fileno()], daemon=True
    )
    if scribe:
        scribe.start()
    while child.poll() is None:
        reap_orphans(child.pid)
        ready, _, _ = select.select([sys.stdin, wake], [], [])
        if sys.stdin in ready or signal.SIGTERM in os.read(wake, 512):
            break
    code = child.poll()
    end_descendants(grace)
    if scribe:
        scribe.join(grace)
    if code is None:
        return 128 + signal.SIGTERM
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
