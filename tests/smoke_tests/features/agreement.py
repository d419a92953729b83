"""How far two sets of named tensors are apart."""

# Relative errors. Each is at least six times the worst that rounding was seen to cause.
FLOAT32 = 1e-4
BFLOAT16 = 4e-2


def errors(found, expected):
    assert found.keys() == expected.keys(), f"only one side has {sorted(found.keys() ^ expected.keys())}"
    assert expected, "there is nothing to compare"
    shapes = {name: value.shape for name, value in expected.items()}
    assert {name: value.shape for name, value in found.items()} == shapes
    return {
        name: float((found[name].double() - value.double()).norm() / value.double().norm().clamp(min=1e-30))
        for name, value in expected.items()
    }


def assert_agree(found, expected, tolerance=FLOAT32):
    measured = errors(found, expected)
    wrong = {name: error for name, error in measured.items() if not error <= tolerance}  # NaN is wrong too
    listed = ", ".join(f"{name} {error:.2g}" for name, error in list(wrong.items())[:6])
    assert not wrong, (
        f"{len(wrong)} of {len(measured)} tensors differ by over {tolerance:g}, relative: {listed}"
    )
    print(f"worst relative error {max(measured.values()):.2g} of {tolerance:g} allowed")
