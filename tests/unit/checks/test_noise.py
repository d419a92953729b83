import pytest
from fake_records import built, records, resolved

from titancheck.checks import noise

GROUPED = ["grouped matmul"]


def run(narrow, precision="float32", compiled=False):
    return records([resolved(types=(precision,), compiled=compiled), built(narrow=narrow)])


@pytest.mark.parametrize(
    ("own", "reference", "expected"),
    [
        (run([]), run([]), noise.FLOAT32),
        (run(GROUPED), run(GROUPED), noise.MIXED),
        (run(GROUPED, "bfloat16"), run(GROUPED, "bfloat16"), noise.BFLOAT16),
        (run(GROUPED, compiled=True), run(GROUPED), noise.BFLOAT16),
        (run(["npu_gmm", *GROUPED]), run(GROUPED), noise.BFLOAT16),
        (run(["quantisation"]), run(["quantisation"]), noise.BFLOAT16),
    ],
    ids=["float32", "shared part", "bfloat16", "compiled", "converter", "quantised"],
)
def test_the_tolerance_is_tight_only_where_the_twin_meets_the_case_s_noise(own, reference, expected):
    assert noise.against(reference, own, noise.precision_of(own)) is expected
