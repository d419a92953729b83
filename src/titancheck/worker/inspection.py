"""Answers preflight: what the stack accepts, and what it makes of each config."""

import contextlib
import functools
import importlib
import importlib.util
import io
import re
from dataclasses import replace
from pathlib import Path

from . import loads
from .forking import each_in_a_fork
from .protocol import ConfigDraft, Inspect, Inspection, Inspections, ModelFacts, Refusal, Subject
from .redact import redact
from .titan import describe
from .titan.config import recipes, resolving
from .titan.config.settings import Settings

_MAIN_GUARD = re.compile(r"""^if __name__ == ["']__main__["']""", re.MULTILINE)


def answer(subject: Subject, question: Inspect) -> Inspections:
    if question.own_entry:
        _import_entry(subject.entry)
    return Inspections(each_in_a_fork(question.drafts, functools.partial(_inspect, subject), Inspection))


def _inspect(subject: Subject, draft: ConfigDraft, folder: Path) -> Inspection:
    owner, name = resolving.parser()
    parse = functools.partial(getattr(owner, name), owner())
    defaults = _defaults(parse, draft.modules)
    if isinstance(defaults, Refusal):
        return Inspection(refusal=defaults)
    known = Inspection(describe.schema_of(defaults))
    (base := folder / "config.toml").write_text(draft.base, "utf-8")
    source = replace(draft.source, argv=("--job.config_file", str(base), *draft.source.argv))
    said = io.StringIO()
    try:
        with contextlib.redirect_stderr(said), contextlib.redirect_stdout(said):
            resolution = resolving.Resolution(parse, source, subject.entry)
    except (Exception, SystemExit) as error:
        known = replace(known, refusal=Refusal("", _summary(error, said.getvalue())))
    else:
        known = replace(known, resolved=resolution.record(), looked_for=resolution.assets.looked_for)
        try:
            known = replace(known, model=describe.model_facts(resolution.settings))
        except Exception as error:
            known = replace(known, model=ModelFacts(), refusal=Refusal("model.name", _summary(error)))
    loads.note_edited_libraries()
    # Native code reads the tokenizer, unseen.
    unseen = [str(Path(known.resolved.config.tokenizer, "tokenizer.json"))] if known.resolved else []
    return replace(known, files=(*loads.so_far(), *unseen))


def _defaults(parse: recipes.Parse, modules: dict[str, str]) -> Settings | Refusal:
    recipe = {key: name for key, name in modules.items() if key in recipes.RECIPE}
    blamed, argv = "", []
    try:
        if resolving.has_recipes():
            blamed = "config" if "config" in recipe else "module" if recipe else ""
            return recipes.Recipe(parse, recipe).settings
        for blamed in modules.keys() - recipe.keys():
            importlib.import_module(modules[blamed])
            argv += [f"--{blamed}={modules[blamed]}"]
        return Settings(parse(argv))
    except (Exception, SystemExit) as error:
        return Refusal(
            "module" if isinstance(error, ImportError) and "module" in recipe else blamed, _summary(error)
        )


def _summary(error: BaseException, printed: str = "") -> str:
    if isinstance(error, SystemExit):  # the parser has printed its reason, in a box
        return redact(" ".join(re.sub(r"[\u2500-\u257f]|\x1b\[[\d;]*m", " ", printed).split()))[:600]
    return f"{type(error).__name__}: {' '.join(str(error).split())}"


def _import_entry(entry: str) -> None:
    """Without a guard, importing it would start the training."""
    with contextlib.suppress(Exception, SystemExit):  # the run itself reports an entry that cannot start
        spec = importlib.util.find_spec(entry)
        if spec and spec.origin and _MAIN_GUARD.search(Path(spec.origin).read_text("utf-8")):
            importlib.import_module(spec.name)
