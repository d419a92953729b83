"""How far two correct runs may differ. docs/checks.md has the measurements behind the margins."""

from dataclasses import dataclass

from titancheck.launch.records import Records


@dataclass(frozen=True)
class Precision:
    name: str
    epsilon: float  # the reference's twin moves each weight by up to this share
    margin: float  # the tolerance, in units of the twin's distance from the reference
    ceiling: float  # whatever the noise, a larger relative error fails
    tie_width: float  # router scores this close, relatively, count as tied


FLOAT32 = Precision("float32", 2.0**-23, 20, 5e-3, 2.0**-15)
BFLOAT16 = Precision("bfloat16", 2.0**-7, 4, 0.4, 2.0**-4)
_TYPES = ("training.dtype", "training.mixed_precision_param")


def wide_types(records: Records) -> dict[str, str]:
    """The changes that make the run float32."""
    return {key: "float32" for key in _TYPES if records.config.get(key, "float32") != "float32"}


def precision_of(records: Records, widened: bool = False) -> Precision:
    return BFLOAT16 if records.facts["narrow"] or (wide_types(records) and not widened) else FLOAT32
