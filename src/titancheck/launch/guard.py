"""Runs one command, and ends all its descendants when it exits or our standard input closes.

The kernel closes that pipe even when titancheck dies of SIGKILL, so nothing outlives it.
"""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

import psutil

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


def main() -> int:
    grace, command = float(sys.argv[1]), sys.argv[2:]
    if sys.platform == "linux":
        # torchrun gives each rank a session of its own; adopting orphans keeps them in our tree.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    try:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"cannot start {command[0]}: {error.strerror}", file=sys.stderr)
        return 127
    while child.poll() is None:
        ready, _, _ = select.select([sys.stdin, wake], [], [])
        if sys.stdin in ready or signal.SIGTERM in os.read(wake, 512):
            break
    code = child.poll()
    end_descendants(grace)
    if code is None:
        return 128 + signal.SIGTERM
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main())
