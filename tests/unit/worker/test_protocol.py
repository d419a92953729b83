import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.worker import protocol
from titancheck.worker.protocol import Built, End, Intents, ParityProbe, Source, State, Step, Subject, Train

QUICK = settings(derandomize=True, max_examples=30, deadline=None, database=None)
NAMES = st.lists(st.text(max_size=4), max_size=2).map(tuple)
CHECKSUMS = st.dictionaries(st.text(max_size=4), st.tuples(st.text(max_size=2), st.integers(0, 2**64)))
NUMBER = st.floats(allow_nan=False)
RECORDS = st.one_of(
    st.builds(
        Step, local_loss=NUMBER, loss=st.none(), grad_norm=NUMBER, lr=st.tuples(NUMBER), seconds=NUMBER
    ),
    st.builds(State, weights=CHECKSUMS, optimizer=CHECKSUMS),
    st.builds(Built, layout=st.just({"tp": 2}), tied=st.tuples(NAMES)),
    st.builds(End, not_finite=NAMES),
)


@QUICK
@given(RECORDS)
def test_a_record_crosses_the_wall_unchanged(record):
    assert protocol.load_record(protocol.dumps(record).encode()) == record


def test_a_request_crosses_the_wall_unchanged(tmp_path):
    parity = ParityProbe(1, 8, 0.1, True, False, True, True, fused={"w13": protocol.Fusion(("w1", "w3"))})
    request = Train(Source(("--a", "é"), intents=Intents(layout=("--b",), steps=3)), parity=parity)
    sent = Subject("cpu", "a.b", False), request
    (tmp_path / "spec.json").write_text(protocol.spec_text(*sent))
    assert protocol.read_spec(tmp_path / "spec.json") == sent


def test_an_unknown_probe_is_an_error():
    with pytest.raises(ValueError, match=r"unknown probe 'stat'\. Choose from: batches, state"):
        Train(Source(()), probes=("stat",))


def test_every_message_is_frozen():
    kinds = (*typing.get_args(protocol.Request), *typing.get_args(protocol.Record))
    assert [kind for kind in kinds if not kind.__dataclass_params__.frozen] == []
