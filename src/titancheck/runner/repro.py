"""repro.sh: the case's runs under plain torchrun, with nothing recorded."""

import os
import shlex

from titancheck.files import write_atomic
from titancheck.plan.planning import Plan, rank_environment
from titancheck.plan.target import WORKER_ENTRY
from titancheck.plan.visibility import only_devices
from titancheck.worker.protocol import Intents, Train, spec_text
from titancheck.worker.redact import is_secret, redact


def write_repro(plan: Plan) -> None:
    assert plan.stack
    spec, script = plan.folder / "repro.json", plan.folder / "repro.sh"
    write_atomic(spec, spec_text(plan.stack.on(plan.target.backend), Train(plan.source((), Intents()))))
    env = rank_environment(plan.target) | {
        name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ
    }
    if plan.target.backend != "cpu":
        env |= only_devices(plan.target.backend, plan.devices or plan.target.devices[: plan.case.ngpu])
    lines = [
        "#!/bin/sh",
        f"# Trains the case {plan.name} alone under torchrun. To judge it too: "
        f"titancheck run OUT --test_name {plan.name}",
        "set -eu",
        f"cd {shlex.quote(str(plan.cwd))}",
    ]
    for name, value in (env | dict(plan.env)).items():
        secret = is_secret(name, value) or redact(value) != value  # it may hold the value of another
        lines.append(
            f': "${{{name}:?is secret, so set it yourself}}"'
            if secret
            else f"export {name}={shlex.quote(value)}"
        )
    lines += ["dump=$(mktemp -d)", 'echo "dump folder: $dump"']
    torchrun = [
        plan.target.python,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local_addr=127.0.0.1",
        f"--nproc_per_node={plan.case.ngpu}",
    ]
    for run in range(len(plan.runs)):
        command = shlex.join([*torchrun, str(WORKER_ENTRY), str(spec), *map(redact, plan.argv(run))])
        lines.append(f'{command} --job.dump_folder "$dump"')
    write_atomic(script, "\n".join(lines) + "\n")
    script.chmod(0o755)
