from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.sft.server.pieces import Piece, until_stop


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("ab", max_size=3), min_size=1, max_size=8), st.text("ab", min_size=1, max_size=4))
def test_a_stop_string_is_found_however_the_tokens_split_it(texts, stop):
    pieces = [*map(Piece, texts[:-1]), Piece(texts[-1], "length")]
    *earlier, last = sent = list(until_stop(iter(pieces), [stop]))
    kept, found, _ = "".join(texts).partition(stop)
    assert "".join(piece.text for piece in sent) == kept
    assert last.finish == ("stop" if found else "length")
    assert not any(piece.finish for piece in earlier)


def test_text_that_can_begin_no_stop_string_is_sent_at_once():
    sent = until_stop(iter([Piece("a<"), Piece("b"), Piece("", "stop")]), ["</", "x"])
    assert [piece.text for piece in sent] == ["a", "<b", ""]
