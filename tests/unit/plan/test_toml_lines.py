import json
import tomllib

from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.plan.toml_lines import key_lines

NAMES = st.text("abc_-", min_size=1, max_size=3)
# Values that look like keys and headers, over several lines.
VALUES = st.sampled_from(["1", '"""\n[x]\na = 1\n"""', '[\n  [1],\n  # ]\n  ["]"],\n]', "'#' # a = 2"])


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.dictionaries(NAMES, st.dictionaries(NAMES, VALUES, max_size=3), max_size=3), st.booleans())
def test_every_key_is_found_on_its_line(tables, quoted):
    text, expected = "# [a]\n\n", {}
    for table, entries in tables.items():
        expected[table] = text.count("\n") + 1
        text += f"  [ {table} ]\n"
        for key, value in entries.items():
            expected[f"{table}.{key}"] = text.count("\n") + 1
            text += f"{json.dumps(key) if quoted else key} = {value}\n\n"
    assert tomllib.loads(text).keys() == tables.keys()
    assert key_lines(text) == expected


def test_dotted_keys_inline_tables_and_arrays_of_tables():
    lines = key_lines("a.b = { c = 1 }\n[[r]]\nn = 1\n[[r]]\nn = 2\n")
    assert (lines["a.b.c"], lines["r.0.n"], lines["r.1"], lines["r.1.n"]) == (1, 3, 4, 5)
