"""The cache key of a reference: everything that its numbers can depend on, by content."""

import os
import platform
import re
from dataclasses import replace
from pathlib import Path

from titancheck.checks.trial import Variant
from titancheck.environ import environment
from titancheck.launch.records import Records
from titancheck.plan.fingerprint import digest_paths, digest_value
from titancheck.plan.planning import Plan
from titancheck.plan.target import WORKER
from titancheck.worker.protocol import End, Resolved, dumps

# Any other variable may steer the code under test, so it counts; a needless miss costs only time.
_VOLATILE = re.compile(
    r"(_|PWD|OLDPWD|SHLVL|TERM|COLUMNS|LINES|TITANCHECK_\w+|PYTEST_\w+|SSH_\w+|TMUX\w*|XDG_\w+|GITHUB_\w+|RUNNER_\w+|CI_\w+)$"
)
# Parity makes up its batches, so of the data only the tokenizer's special tokens count.
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json", "config.json")


def code_digest(own: Records) -> str:
    """Of the files that the case's ranks really imported from outside the installed packages."""
    modules = {file for rank in own.ranks for file in rank.the(End).own_modules}
    sources = own.ranks[0].the(Resolved).sources
    loose = sorted(file for file in modules if not file.startswith(sources))
    return digest_paths([WORKER, *map(Path, sources), *map(Path, loose)])


def newest_change(own: Records) -> float:
    """When a source file was last touched. After the session began, a warm parent may hold older code."""
    files = [
        f"{folder}/{name}"
        for source in own.ranks[0].the(Resolved).sources
        for folder, _, names in os.walk(source)
        for name in names
        if name.endswith(".py")
    ]
    files += [file for rank in own.ranks for file in rank.the(End).own_modules]
    return max(map(_changed_at, files), default=0.0)


def _changed_at(file: str) -> float:
    try:
        return os.stat(file).st_ctime  # noqa: PTH116 (a stack has thousands of files, and strings are faster)
    except OSError:
        return 0.0


def reference_key(plan: Plan, own: Records, variant: Variant, code: str) -> str:
    assert plan.stack
    assets = Path(own.run.tokenizer)
    # Of another launch's folder only the routing ties are read, and those follow from the same key.
    probe = variant.parity and dumps(replace(variant.parity, follow=variant.parity.follow and "a reference"))
    target = plan.target
    return digest_value(
        {
            "code": code,
            "entry": plan.stack.entry,
            "versions": {name: package.version for name, package in target.packages.items()},
            "machine": [
                target.python_version,
                target.backend,
                target.device_name,
                platform.machine(),
                _processor(),
            ],
            "config": [
                own.run.plain_computation if variant.intents.plain else own.run.computation,
                variant.intents.float32 or own.run.types,
            ],
            "tokenizer": digest_paths(assets / name for name in _TOKENIZER_FILES),
            "variables": {
                name: value
                for name, value in {**environment(), **plan.env}.items()
                if not _VOLATILE.match(name)
            },
            "variant": [variant.ranks, dumps(variant.intents), sorted(variant.probes), variant.nudge, probe],
        }
    )


def _processor() -> str:
    """Kernels are chosen by instruction set, and round differently."""
    info = Path("/proc/cpuinfo")
    found = re.search(r"^(flags|Features)\s*:.*", info.read_text() if info.exists() else "", re.MULTILINE)
    return found[0] if found else platform.processor()
