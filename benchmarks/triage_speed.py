"""Times `titancheck triage` on huge logs, beside a plain line-by-line read of the same file.

Each log hides one failure in the middle. Exits with 1 if it is missed, or below 50 MB/s, or above 200 MB.
Speeds are per second of CPU time, start-up included, so that a busy machine changes them little.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

SLOWEST_MB_PER_SECOND = 50
MOST_MEGABYTES = 200
FAILURE = b"[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
EXIT = b"E0611 11:12:07.4 21 api.py:874] failed (exitcode: 1) local_rank: 3 (pid: 7) of binary: python\n"
PLAIN_READ = "import sys\nfor line in open(sys.argv[1], errors='replace'): pass"


def steps(numbers: random.Random) -> str:
    return (
        f"[rank{numbers.randrange(8)}]:[titan] 2025-05-17 15:52:{numbers.randrange(60):02},830 - INFO - "
        f"step: {numbers.randrange(10**6)}  loss: {numbers.uniform(2, 8):.4f}  memory: 21.46GiB(33.91%)\n"
    )


def noisy(numbers: random.Random) -> str:
    """Every other line matches a signature."""
    return (
        f"{steps(numbers)}[rank2]:[W0928 08:55:08.{numbers.randrange(10**6)} TCPStore.cpp:125] "
        f"recvValue failed on SocketImpl(addr=0x{numbers.getrandbits(48):x}): Connection reset by peer\n"
    )


def one_line(numbers: random.Random) -> str:
    return f"{numbers.random():.6f}, error "


def write_log(path: Path, megabytes: int, piece: Callable[[random.Random], str]) -> None:
    numbers = random.Random(0)
    filler = "".join(piece(numbers) for _ in range(20_000)).encode()
    with path.open("wb") as log:
        for ending in (FAILURE + EXIT, b""):
            for _ in range(megabytes * 10**6 // (2 * len(filler)) + 1):
                log.write(filler)
            log.write(ending)


def measure(*arguments: str) -> tuple[bytes, float, float]:
    """A Python command's output, CPU seconds and peak megabytes."""
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--megabytes", type=int, default=1000, help="the size of the logs; the line is a tenth"
    )
    size = parser.parse_args().megabytes
    good = True
    print("log          MB    MB/s  peak MB  plain read MB/s  ratio  cause found")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "huge.log")
        for piece, megabytes in ((steps, size), (noisy, size), (one_line, size // 10)):
            write_log(path, megabytes, piece)
            actual = path.stat().st_size / 10**6
            _, plain, _ = measure("-c", PLAIN_READ, str(path))
            output, seconds, peak = measure("-m", "titancheck", "triage", "--json", str(path))
            found = "CUDA out of memory" in json.loads(output)[0]["cause"]
            print(
                f"{piece.__name__:<9}{actual:6.0f}{actual / seconds:8.0f}{peak:9.0f}{actual / plain:17.0f}"
                f"{seconds / plain:7.1f}  {found}"
            )
            good &= found and actual / seconds >= SLOWEST_MB_PER_SECOND and peak < MOST_MEGABYTES
    return int(not good)


if __name__ == "__main__":
    sys.exit(main())
