"""How far two correct runs may differ. docs/performance.md has the measurements behind the margins."""

from dataclasses import dataclass

from titancheck.launch.records import Records


@dataclass(frozen=True)
class Precision:
    name: str
    epsilon: float  # the reference's twin moves each weight by up to this share
    margin: float  # the tolerance, in units of the twin's distance from the reference
    ceiling: float  # whatever the noise, a larger relative error fails
    tie_width: float  # router scores this close, relatively, count as tied

    def tolerance(self, noise: float) -> float:
        return min(self.margin * max(noise, self.epsilon), self.ceiling)


FLOAT32 = Precision("float32", 2.0**-23, 20, 5e-3, 2.0**-15)
BFLOAT16 = Precision("bfloat16", 2.0**-7, 4, 0.4, 2.0**-4)
# Enough to change how a 16-bit part rounds, without drowning that in the twin's own change.
MIXED = Precision("float32 with 16-bit parts", 2.0**-12, 4, 0.4, 2.0**-4)
SCALE_MARGIN = 3  # in 16 bits, the tolerance on a gradient's scale, in units of the twin's error of scale
LEAST_SCALE_TOLERANCE = 2 * BFLOAT16.epsilon  # a constant that is rounded biases all that it multiplies
SMALLEST_SCALE_SEEN = 0.05  # a check that could have missed an error of scale this large does not pass
OF_A_SUM = 1e-4  # between two ways of adding up the same float32 numbers
STANDARD_ERRORS = 6  # between two random draws from one distribution
CASTS = {"grouped matmul", "variable-length attention", "npu_gmm"}  # they cast to 16 bits, and keep no scales


def precision_of(records: Records, widened: bool = False, without_casts: bool = False) -> Precision:
    narrow = set(records.narrow) - (CASTS if without_casts else set())
    return FLOAT32 if not narrow and (records.run.float32 or widened) else BFLOAT16


def against(reference: Records, own: Records, precision: Precision) -> Precision:
    """Where a float32 reference rounds in the case's own 16-bit parts, its twin meets that noise unaided."""
    shared = precision is BFLOAT16 and own.narrow and set(own.narrow) == set(reference.narrow) <= CASTS
    # A compiled case cannot follow the reference's routing, which adds noise that the twin lacks.
    return MIXED if shared and reference.run.float32 and not own.run.compiled else precision
