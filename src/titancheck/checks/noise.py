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
# Enough to change how a 16-bit part rounds, without drowning that in the twin's own change.
MIXED = Precision("float32 with 16-bit parts", 2.0**-12, 4, 0.4, 2.0**-4)
_ROUNDING_ONLY = {"grouped matmul", "variable-length attention"}  # they cast, and keep no scales


def precision_of(records: Records, widened: bool = False) -> Precision:
    return FLOAT32 if not records.narrow and (records.run.float32 or widened) else BFLOAT16


def against(reference: Records, own: Records, precision: Precision) -> Precision:
    """Where a float32 reference rounds in the case's own 16-bit parts, its twin meets that noise unaided."""
    shared = own.narrow and set(own.narrow) == set(reference.narrow) <= _ROUNDING_ONLY
    # A compiled case cannot follow the reference's routing, which adds noise that the twin lacks.
    return MIXED if shared and reference.run.float32 and not own.run.compiled else precision
