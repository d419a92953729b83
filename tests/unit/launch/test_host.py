import os

import pytest

from titancheck.launch.host import usable_cores, usable_megabytes

GIB = str(1 << 30)
V1 = "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n0::/\n"
PERIOD = {"cpu/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("membership", "files", "cores", "megabytes"),
    [
        ("0::/\n", {"cpu.max": "250000 100000", "memory.max": GIB}, 2, 1024),
        ("0::/\n", {"cpu.max": "max 100000", "memory.max": "max"}, 8, 4096),
        ("0::/pod/job\n", {"pod/cpu.max": "50000 100000", "pod/job/memory.high": GIB}, 1, 1024),
        (V1, {"cpu/cpu.cfs_quota_us": "300000", **PERIOD, "memory/memory.limit_in_bytes": GIB}, 3, 1024),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", **PERIOD}, 8, 4096),
        ("", {}, 8, 4096),
    ],
)
def test_container_limits_bind(tmp_path, monkeypatch, membership, files, cores, megabytes):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(4, 12)))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 1 << 20, "SC_PAGE_SIZE": 4096}.get)
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_cores(tmp_path / "membership", tmp_path) == tuple(range(4, 4 + cores))
    assert usable_megabytes(tmp_path / "membership", tmp_path) == megabytes
