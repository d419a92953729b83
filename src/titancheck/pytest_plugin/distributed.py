"""Tests that run on several ranks, under `torchrun -m pytest`: the `distributed` marker and its fixtures."""

import functools
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import pytest

from titancheck.errors import UsageError

if TYPE_CHECKING:
    from titancheck.plan.settings import Settings
    from titancheck.plan.target import Stack, Target

_COLLECTIVES = {"cpu": "gloo", "cuda": "nccl", "npu": "hccl"}
_LOCKSTEP = "titancheck-lockstep"
_STARTED_BY_A_TEST = "PYTEST_CURRENT_TEST" in os.environ


def load_settings() -> "Settings":
    from titancheck.plan import settings  # late: every pytest session loads us, and pydantic is slow

    return settings.load_settings()


def ranks_in_session() -> int:
    """How many ranks run this pytest session. One that a test starts only inherits torchrun's variables."""
    if "TORCHELASTIC_RUN_ID" not in os.environ or _STARTED_BY_A_TEST:
        return 1
    return int(os.environ.get("WORLD_SIZE", "1"))


def prepare_stack() -> "Stack":
    """Ready this process for the chosen stack and backend. Call it in conftest.py, before its imports."""
    from titancheck.plan.interpreter import find_stack
    from titancheck.runner.registry import Registry
    from titancheck.worker.prepare import prepare

    try:
        target = _target()
        stack = find_stack(target, load_settings().stack)
        os.environ.update(Registry(load_settings()).operators_variable())
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    prepare(target.backend, stack.uses_npu)
    return stack


@functools.cache
def _target() -> "Target":
    from titancheck.plan.backend import find_target
    from titancheck.plan.visibility import only_devices

    settings = replace(load_settings(), python=None, launcher=None)  # these tests run in this very process
    target = find_target(settings)
    if settings.devices:
        os.environ.update(only_devices(target.backend, target.devices))
    return target


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "distributed(ranks=2, **mesh): run on every rank of a torchrun of at least `ranks`; "
        "keywords such as dp=2, tp=2 shape the `mesh` fixture",
    )
    if ranks_in_session() == 1 or "PYTEST_CURRENT_TEST" in os.environ:  # pytester runs sessions in-process
        return
    if config.getoption("numprocesses", None):
        raise pytest.UsageError("every rank of a torchrun runs every test, in order. Leave out -n.")
    from titancheck.pytest_plugin.distributed_lockstep import Lockstep

    try:
        patience = load_settings().hang_timeout
    except UsageError as error:
        raise pytest.UsageError(str(error)) from None
    lockstep = Lockstep(config, int(os.environ["RANK"]), ranks_in_session(), patience)
    config.pluginmanager.register(lockstep, _LOCKSTEP)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if marker := item.get_closest_marker("distributed"):
            needed, present = _ranks_needed(item, marker), ranks_in_session()
            shaped = bool(_shape(marker))
            if present < needed or (shaped and present % needed):
                reason = f"needs {needed} ranks, not {present}: torchrun --nproc_per_node={needed} -m pytest"
                item.add_marker(pytest.mark.skip(reason=reason))
            elif isinstance(item, pytest.Function) and "process_group" not in item.fixturenames:
                item.fixturenames.insert(0, "process_group")


def _shape(marker: pytest.Mark | None) -> dict[str, int]:
    return {name: size for name, size in marker.kwargs.items() if name != "ranks"} if marker else {}


def _ranks_needed(item: pytest.Item, marker: pytest.Mark) -> int:
    sizes = [*marker.args, *marker.kwargs.values()]
    forms = len(marker.args) + ("ranks" in marker.kwargs) + bool(_shape(marker))
    if forms > 1 or not all(type(size) is int and size > 0 for size in sizes):
        raise pytest.UsageError(
            f"{item.nodeid}: the distributed marker takes a number of ranks or a mesh, "
            "as in distributed(4) or distributed(dp=2, tp=2)."
        )
    return math.prod(sizes) if sizes else 2


@pytest.fixture(scope="session")
def world_size() -> int:
    """The number of ranks: 1 without torchrun."""
    return ranks_in_session()


@pytest.fixture(scope="session")
def rank() -> int:
    """This process's rank."""
    return int(os.environ["RANK"]) if ranks_in_session() > 1 else 0


@pytest.fixture(scope="session")
def device() -> Any:
    """This rank's torch.device on the chosen backend, made current."""
    return _own_device()


def _own_device() -> Any:
    try:
        backend = _target().backend
    except UsageError as error:
        raise pytest.fail.Exception(str(error), pytrace=False) from None
    if backend != "npu":
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # a torch-npu without CANN would break the import
    import torch

    if backend == "cpu":
        return torch.device("cpu")
    if backend == "npu":
        import torch_npu  # noqa: F401
    own = torch.device(backend, int(os.environ["LOCAL_RANK"]) if ranks_in_session() > 1 else 0)
    torch.get_device_module(backend).set_device(own)
    from titancheck.worker.probes.widening import use_every_bit

    use_every_bit()
    return own


@pytest.fixture(scope="session")
def process_group(pytestconfig: pytest.Config) -> Iterator[Any]:
    """The default process group, over every rank."""
    backend = _own_device().type  # not the fixture, which a suite may replace with its own
    import torch.distributed as dist

    if dist.is_initialized():
        yield dist.group.WORLD
        return
    lockstep = pytestconfig.pluginmanager.get_plugin(_LOCKSTEP)
    dist.init_process_group(
        _COLLECTIVES[backend],
        store=lockstep.board.store_for_collectives() if lockstep else dist.HashStore(),
        rank=lockstep.rank if lockstep else 0,
        world_size=ranks_in_session(),
        timeout=timedelta(seconds=load_settings().hang_timeout),
    )
    yield dist.group.WORLD
    if dist.is_initialized():
        dist.destroy_process_group()


@pytest.fixture
def mesh(request: pytest.FixtureRequest, process_group: Any) -> Any:
    """A DeviceMesh of the marker's shape, which spare ranks copy. With no shape, all ranks in a row."""
    from torch.distributed.device_mesh import init_device_mesh

    shape = _shape(request.node.get_closest_marker("distributed")) or {"world": process_group.size()}
    copies = process_group.size() // math.prod(shape.values())
    whole = init_device_mesh(
        _own_device().type, (copies, *shape.values()), mesh_dim_names=("_copies", *shape)
    )
    return whole[tuple(shape)]
