"""verify --shrink: checks a production config at its full size, and makes small twins of it to train."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from titancheck.cases.arguments import Override, flags_for, to_argv
from titancheck.cases.definition import OverrideDefinitions
from titancheck.cases.loading import Suite, validate
from titancheck.cases.writing import cases_file
from titancheck.errors import UsageError
from titancheck.files import write_own
from titancheck.plan import memory, twins
from titancheck.plan.backend import find_target
from titancheck.plan.interpreter import find_stack
from titancheck.plan.preflight import refuse
from titancheck.plan.settings import Settings
from titancheck.plan.standing_in import stand_ins_for
from titancheck.report.clean import show
from titancheck.report.write import writing_to
from titancheck.runner.production import Production
from titancheck.worker.protocol import Value
from titancheck.worker.redact import redact

FILE_NAME = "twins.py"
SIGNATURE = "Written by `titancheck verify --shrink`"
MOST_RANKS = 8  # unless --ngpu is given
_ALWAYS_UNSHOWN = "faults that need long sequences, many layers or experts, or a degree above 2"


def suite_for(
    settings: Settings, overrides: Sequence[Override], out: Path, fields: Mapping[str, Value]
) -> tuple[Suite, list[str]]:
    """The twins, with these further fields, and what they cannot show."""
    if not (path := settings.config_path):
        raise UsageError("--shrink needs the config that will really run. Name it with --config_path.")
    target = find_target(settings)
    stack = find_stack(target, settings.stack)
    with Production(settings, target, stack, path, overrides) as production:
        config, world = production.config, twins.least_world(production.config)
        review = production.review(world)
        for warning in review.warnings:
            show(f"warning: {warning}")
        # Files are stood in for, and the real world may be any multiple of this one.
        refuse(one for one in review.problems if one.kind != "asset")
        fullest = max(production.weights(world), key=lambda one: one.held(by_the_host=False))
    show(f"at its full size it builds on {world} ranks, the least that its degrees allow")
    show(f"the fullest then holds {memory.describe(fullest, False)}")

    on, standing_in = twins.dimensions_on(config), stand_ins_for(config, target.backend)
    layouts = twins.layouts(on, settings.ngpu or min(len(target.devices) or MOST_RANKS, MOST_RANKS))
    cases = []
    for layout in layouts:
        twin = twins.twin_for(layout, config, production.model, standing_in.settings)
        show(f"twin {twin.name} has {twin.ranks} ranks, and changes:")
        for key, value in twin.settings.items():
            show(f"  {key}: {json.dumps(config[key])} to {json.dumps(value)}")
        flags = [*to_argv(overrides), *flags_for(twin.settings)]
        about = f"{path.stem}, shrunk"
        cases.append(OverrideDefinitions([flags], about, twin.name, twin.ranks, stack=stack.name, **fields))
    validate(cases)
    apart = twins.parts(on).difference(*map(twins.parts, layouts))
    unshown = [*standing_in.unshown, *(f"{' with '.join(one)}, for want of ranks" for one in sorted(apart))]
    notes = [f"the twins cannot show {what}" for what in (*unshown, _ALWAYS_UNSHOWN)]
    with writing_to(out):
        write_own(out / FILE_NAME, redact(cases_file(cases, path, SIGNATURE)), SIGNATURE)
    show(f"to keep the twins, commit {out / FILE_NAME}, and run it with --cases")
    return Suite(tuple(cases)), notes
