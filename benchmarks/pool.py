"""The device pool on 16 simulated devices: real threads, locks and ports, with cases that only sleep.

Usage: python benchmarks/pool.py [JOBS]. JOBS is as for --jobs. Exits 1 if a target is missed.
"""

import os
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

from titancheck.launch.pool import Pool

DEVICES = 16
MIXES = {
    "powers of two": (1, 1, 2, 2, 2, 4, 4, 8, 16),
    "small": (1, 2, 2, 4),
    "odd sizes": (1, 2, 3, 4, 6, 8),
}


def make_cases(count: int, sizes: tuple[int, ...], seed: int, typical: float) -> list[tuple[float, int]]:
    chance = random.Random(seed)
    return [(typical * chance.lognormvariate(0, 0.6), chance.choice(sizes)) for _ in range(count)]


def makespan(cases: list[tuple[float, int]], jobs: int | None) -> float:
    """Cases start longest first, as the runner starts them."""
    pool, queue = Pool("npu", range(DEVICES)), iter(sorted(cases, reverse=True))
    threads = jobs or pool.default_jobs

    def work(_: int) -> None:
        for seconds, ranks in queue:
            with pool.lease(ranks, priority=seconds):
                time.sleep(seconds)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as workers:
        list(workers.map(work, range(threads)))
    return time.perf_counter() - start


def lower_bound(cases: list[tuple[float, int]]) -> float:
    return max(sum(seconds * ranks for seconds, ranks in cases) / DEVICES, max(cases)[0])


def peak_bytes(cases: list[tuple[float, int]], jobs: int | None) -> int:
    tracemalloc.start()
    makespan([(0.001, ranks) for _, ranks in cases], jobs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(jobs: int | None) -> int:
    worst = 0.0
    for name, sizes in MIXES.items():
        suites = [make_cases(100, sizes, seed, 0.2) for seed in range(3)]
        ratios = [makespan(cases, jobs) / lower_bound(cases) for cases in suites]
        worst = max(worst, *ratios)
        print(f"{name}: {', '.join(f'{ratio:.3f}' for ratio in ratios)} × the lower bound", flush=True)

    few = make_cases(100, MIXES["powers of two"], 0, 0.1)
    growth = makespan(few * 10, jobs) / makespan(few, jobs)
    memory = peak_bytes(few * 10, jobs) / peak_bytes(few, jobs)
    print(f"ten times the cases: {growth:.2f} × the time, {memory:.2f} × the peak memory")
    handover = statistics.median(makespan([(0.0, DEVICES)] * 100, jobs=2) / 100 for _ in range(3))
    print(f"a hand-over: {handover * 1000:.1f} ms")
    return int(worst > 1.15 or growth > 11 or memory > 1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TITANCHECK_POOL_DIR"]:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else None))
