"""The type and the default of each key that a torchtitan 0.4 config takes, in both spellings."""

from typing import Any

from ... import schema
from ..dotted import MODEL, OPTIMIZER, RECIPE, SETTLED, UNUSED
from .batch import GLOBAL, LOCAL, MICRO
from .draft import CHOICES, DATA_KEYS, OPAQUE, Draft, classic


def describe_keys(draft: Draft) -> dict[str, dict[str, Any]]:
    own = dict(schema.keys(draft.config, "", without=OPAQUE))
    values = draft.read() | SETTLED
    added: dict[str, list[Any]] = {
        **{key: ["str"] for key in (*RECIPE, *UNUSED, *MODEL, *DATA_KEYS)},
        **{key: ["bool"] for key in draft.switches},
        **{key: ["int"] for key in (LOCAL, GLOBAL, MICRO)},
        **{key: ["float"] for key in OPTIMIZER if key in values},
        **{key: ["choice", "Adam", "AdamW"] for key in OPTIMIZER[:1] if key in values},
        **{key: ["choice", value] for key, value in SETTLED.items()},
        **{key: _choice(kinds) for key, kinds in CHOICES.items()},
    }
    return {
        **own,
        **{classic(key): about for key, about in own.items()},
        **{key: {"type": kind, "default": values.get(key)} for key, kind in added.items()},
    }


def _choice(kinds: dict[Any, Any]) -> list[Any]:
    names = ["choice", *filter(None, kinds)]
    return ["union", names, ["none"]] if None in kinds else names
