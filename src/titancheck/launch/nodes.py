"""What the launchers that leave this host have in common."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from titancheck.launch.job import Job
from titancheck.launch.pool import Lease
from titancheck.launch.ports import reserve_ports
from titancheck.plan.target import WORKER_ENTRY


@contextmanager
def remote_lease() -> Iterator[Lease]:
    """This host's devices are not the job's, so it waits for none and takes a port alone."""
    with reserve_ports() as ports:
        yield Lease((), {}, ports[0])


def require_shared(job: Job) -> str:
    """Shell text that stops a node which does not see this host's files, and says which it misses."""
    paths = shlex.join(map(str, (job.spec, job.cwd, WORKER_ENTRY, job.target.python)))
    return (
        f'for path in {paths}; do [ -e "$path" ] || {{ echo "titancheck: $(uname -n) cannot see $path.'
        ' Keep the output, the cache, the project and the interpreter on a shared file system."'
        " >&2; exit 1; }; done"
    )
