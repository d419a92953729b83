import sys

from titancheck.plan.config import SHIPPED
from titancheck.plan.settings import Settings
from titancheck.plan.target import Stack, Target
from titancheck.runner.production import Production


def test_no_cache_writes_nothing_to_the_cache(tmp_path):
    target = Target(sys.executable, "3.11", {}, "cpu", "", (), "CPU")
    stack = Stack("torchtitan", "torchtitan.train", "1", (), uses_npu=False)
    settings = Settings(no_cache=True, cache_dir=tmp_path / "cache")
    Production(settings, target, stack, SHIPPED, ()).__exit__()
    assert not settings.cache_root.exists()
