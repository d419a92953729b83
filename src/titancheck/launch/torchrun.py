"""The plain way: a cold torchrun for every launch."""

from titancheck.launch.job import Agents, Job, Running
from titancheck.launch.supervisor import Supervised
from titancheck.plan.target import WORKER_ENTRY
from titancheck.plan.visibility import VARIABLES

LOOPBACK = "127.0.0.1"


def torchrun_command(job: Job, node_rank: int = 0, host: str = LOOPBACK) -> list[str]:
    return [
        *(job.target.python, "-m", "torch.distributed.run"),
        *(
            f"--nnodes={job.nnodes}",
            f"--node_rank={node_rank}",
            f"--nproc_per_node={job.ranks // job.nnodes}",
        ),
        *(f"--master_addr={host}", f"--master_port={job.port}"),
        *(str(WORKER_ENTRY), str(job.spec)),
    ]


def node_placement(job: Job, node_rank: int) -> dict[str, str]:
    """Agents on one host each count their ranks from 0, so each sees only its share of the devices."""
    placement, share = dict(job.placement), job.ranks // job.nnodes
    for name in placement.keys() & VARIABLES.values():
        placement[name] = ",".join(placement[name].split(",")[node_rank * share :][:share])
    return placement


class TorchrunLauncher:
    def start(self, job: Job) -> Running:
        return Agents(
            [
                Supervised(
                    torchrun_command(job, node), job.log, {**job.env, **node_placement(job, node)}, job.cwd
                )
                for node in range(job.nnodes)
            ]
        )

    def close(self) -> None:
        pass
