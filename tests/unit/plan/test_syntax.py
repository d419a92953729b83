import ast
import gc
import threading
from pathlib import Path

import pytest

from titancheck.plan import syntax
from titancheck.plan.code import Code, is_in_source


def test_a_parse_survives_a_collection_during_which_another_thread_parses(tmp_path):
    def interrupt(*_):
        if threading.current_thread() is threading.main_thread():
            other = threading.Thread(target=ast.parse, args=("1",))
            other.start()
            other.join()

    (tmp_path / "long.py").write_text(Path(ast.__file__).read_text())
    gc.callbacks.append(interrupt)
    try:
        assert is_in_source([Code(files=f"{tmp_path.name}/long.py", has="def parse")], [tmp_path])
    finally:
        gc.callbacks.remove(interrupt)


def test_a_syntax_error_leaves_the_collector_on():
    with pytest.raises(SyntaxError):
        syntax.parse("(")
    assert gc.isenabled()
