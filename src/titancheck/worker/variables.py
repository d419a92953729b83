"""Which environment variables an import depends on, so that setting them in a fork would come too late."""

import functools
import os
import re
import sys
from collections.abc import Collection
from pathlib import Path

# Read by the interpreter or by native code as it loads, where nothing can watch.
_ACTS_AT_LOAD = re.compile(
    r"PATH$|HOME$|TMPDIR$|TZ$|LANG$|(PYTHON|LC_|LD_|MALLOC_|GLIBC_|TORCH|PYTORCH|ATEN_|C10_|GLOG_|OMP_|GOMP_|KMP_"
    r"|MKL_|DNNL_|ONEDNN_|OPENBLAS_|NPY_|ARROW_|CUDA_|ASCEND_)"
)
_COVERED_BY_THOSE = re.compile(
    r"/(torch|nvidia|triton|numpy|scipy|pandas|pyarrow|lib-dynload)[./]|/lib(c|python[\d.]*)\.so"
)
readers: dict[str, set[str]] = {}  # the files that read each variable while `watch` was on


def acts_at_import(name: str, read: Collection[str] = (), libraries: Collection[str] = ()) -> bool:
    return bool(_ACTS_AT_LOAD.match(name)) or name in read or any(_may_read(one, name) for one in libraries)


@functools.cache
def _may_read(library: str, variable: str) -> bool:
    """Native code that reads a variable has its name in it."""
    try:
        name = os.fsencode(variable) + b"\0"
        return not _COVERED_BY_THOSE.search(library) and name in Path(library).read_bytes()
    except OSError:  # it was loaded from a file that is gone
        return False


def native_libraries() -> tuple[str, ...]:
    return tuple(sorted(set(re.findall(r"/.*\.so\b.*", Path("/proc/self/maps").read_text()))))


class _Watched(os._Environ):
    def __getitem__(self, key: str) -> str:
        frame = sys._getframe(1)
        while frame.f_back and frame.f_globals.get("__name__") in ("os", "collections.abc"):
            frame = frame.f_back
        readers.setdefault(key, set()).add(frame.f_code.co_filename)
        return str(super().__getitem__(key))


def watch(on: bool) -> None:
    os.environ.__class__ = _Watched if on else os._Environ
