"""`dry_runs.py ENTRY < {name: [ranks, argv]}` gives the real trainer each config, and prints how it ended.

One process stands for all ranks, over torch's fake backend, so a run takes a fraction of a second.
"""

import json
import os
import runpy
import sys
import tempfile
import time
import traceback

from titancheck.worker.prepare import load_stack
from titancheck.worker.protocol import Subject


def dry_run(entry, ranks, argv):
    from torchtitan.config import ConfigManager

    argv = ["--training.steps", "1", *argv, *(["--comm.mode", "fake_backend"] if ranks > 1 else [])]
    os.environ.update(NGPU=str(ranks), WORLD_SIZE="1", RANK="0", LOCAL_RANK="0")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    ConfigManager.parse_args.__defaults__ = (argv,)
    time.sleep = lambda _: None  # rank 0 waits two seconds for the others at the end
    try:
        runpy.run_module(entry, run_name="__main__")
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    entry, ends = sys.argv[1], {}
    load_stack(Subject("cpu", entry, "npu" in entry))

    for name, (ranks, argv) in json.load(sys.stdin).items():
        with tempfile.TemporaryFile("w+") as log:
            if os.fork() == 0:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                dry_run(entry, ranks, argv)
            status = os.wait()[1]
            log.seek(0)
            ends[name] = log.read()[-3000:] if status else None
    print("\n" + json.dumps(ends))
