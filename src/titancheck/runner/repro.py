"""repro.sh: launches of a case under plain torchrun, at the user's terminal."""

import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from titancheck.files import write_atomic
from titancheck.plan.planning import Plan, rank_environment
from titancheck.plan.target import WORKER_ENTRY
from titancheck.plan.visibility import only_devices
from titancheck.worker.protocol import REPLAY, Intents, Train, spec_text
from titancheck.worker.redact import is_secret, redact


@dataclass(frozen=True)
class Replay:
    """A launch that a check asked for."""

    folder: Path  # of its spec and records
    dump: Path
    ranks: int
    env: Mapping[str, str]
    filled: bool  # its dump folder held something as it began


def write_repro(plan: Plan) -> None:
    """The case's own runs, with nothing recorded."""
    assert plan.stack
    spec = plan.folder / "repro.json"
    write_atomic(spec, spec_text(plan.stack.on(plan.target.backend), Train(plan.source((), Intents()))))
    runs = [_torchrun(plan, plan.case.ngpu, spec, plan.argv(run)) for run in range(len(plan.runs))]
    _write(plan, f"Trains the case {plan.name} alone", {}, runs)


def write_replay(plan: Plan, check: str, launches: Sequence[Replay]) -> None:
    """The last of these, which failed, after those that wrote its dump folder."""
    last = launches[-1]
    needed = [one for one in launches if one.dump == last.dump]
    lines = [f"export {REPLAY}=$(mktemp -d)"]
    lines += [f'cp -R {shlex.quote(f"{last.dump}/.")} "$dump"'] if needed[0].filled else []
    lines += [_torchrun(plan, one.ranks, one.folder / "spec.json", ()) for one in needed]
    _write(plan, f"Replays the launch {last.folder.name}, which failed {check},", last.env, lines)


def _torchrun(plan: Plan, ranks: int, spec: Path, argv: Sequence[str]) -> str:
    options = ["--standalone", "--local_addr=127.0.0.1", f"--nproc_per_node={ranks}"]
    command = [plan.target.python, "-m", "torch.distributed.run", *options, str(WORKER_ENTRY), str(spec)]
    return f'{shlex.join([*command, *map(redact, argv)])} --job.dump_folder "$dump"'


def _write(plan: Plan, purpose: str, more: Mapping[str, str], commands: Sequence[str]) -> None:
    env = rank_environment(plan.target) | {
        name: os.environ[name] for name in ["PYTHONPATH"] if name in os.environ
    }
    if plan.target.backend != "cpu":
        env |= only_devices(plan.target.backend, plan.devices or plan.target.devices[: plan.case.ngpu])
    lines = [
        "#!/bin/sh",
        f"# {purpose} under torchrun. To judge it too: titancheck run OUT --test_name {plan.name}",
        "set -eu",
        f"cd {shlex.quote(str(plan.cwd))}",
    ]
    for name, value in {**env, **plan.env, **more}.items():
        secret = is_secret(name, value) or redact(value) != value  # it may hold the value of another
        lines.append(
            f': "${{{name}:?is secret, so set it yourself}}"'
            if secret
            else f"export {name}={shlex.quote(value)}"
        )
    lines += ["dump=$(mktemp -d)", 'echo "dump folder: $dump"', *commands]
    write_atomic(plan.folder / "repro.sh", "\n".join(lines) + "\n")
    (plan.folder / "repro.sh").chmod(0o755)
