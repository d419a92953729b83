"""Parses Python from any thread."""

import ast
import gc
import threading

_lock = threading.Lock()


def parse(source: str | bytes, mode: str = "exec") -> ast.AST:
    """Before Python 3.11.8, a parse fails if a collection lets another thread parse in its midst."""
    with _lock:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source, mode=mode)
        finally:
            if collecting:
                gc.enable()
