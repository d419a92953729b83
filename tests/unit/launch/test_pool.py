import os
import queue
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from titancheck.errors import UsageError
from titancheck.launch import host, ports
from titancheck.launch.ledger import QueueEntry
from titancheck.launch.locks import Cancelled, Waiter
from titancheck.launch.pool import Pool
from titancheck.launch.schedule import Ticket


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TITANCHECK_POOL_DIR", str(tmp_path / "a pool"))
    return tmp_path / "a pool"


def take(pool, ranks, **options):
    with pool.lease(ranks, **options) as lease:
        return lease


def until_queued(folder, count):
    deadline = time.monotonic() + 20
    while len(list(folder.glob("*.ticket"))) < count:
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_leases_have_devices_and_ports_of_their_own():
    with Pool("npu", (7, 4, 5, 6)).lease(2) as one, Pool("npu", (4, 5, 6, 7)).lease(2) as other:
        assert [lease.env["ASCEND_RT_VISIBLE_DEVICES"] for lease in (one, other)] == ["4,5", "6,7"]
        used = [one.port, other.port]
        for lease in (one, other):
            assert lease.env.keys() == {"ASCEND_RT_VISIBLE_DEVICES", "HCCL_IF_BASE_PORT"}
            used += range(base := int(lease.env["HCCL_IF_BASE_PORT"]), base + 32)
        assert len(set(used)) == 2 + 2 * 32
        socket.create_server(("127.0.0.1", one.port)).close()
    assert take(Pool("cuda", (3,)), 1).env == {"CUDA_VISIBLE_DEVICES": "3"}


@pytest.mark.parametrize("name", ["HCCL_IF_BASE_PORT", "HCCL_HOST_SOCKET_PORT_RANGE"])
def test_the_users_own_hccl_ports_are_kept(monkeypatch, name):
    with Pool("npu", (0,)).lease(1, variables={name: "60000"}) as of_the_case:
        assert of_the_case.env == {"ASCEND_RT_VISIBLE_DEVICES": "0"}
    monkeypatch.setenv(name, "60000")
    assert take(Pool("npu", (0,)), 1).env == {"ASCEND_RT_VISIBLE_DEVICES": "0"}


def test_threads_never_share_a_device_and_leave_nothing_behind(folder):
    pool, owners = Pool("cuda", range(4)), [threading.Lock() for _ in range(4)]

    def work(number):
        with pool.lease(1 + number % 4, priority=number % 3) as lease:
            assert all(owners[device].acquire(blocking=False) for device in lease.devices)
            time.sleep(0.001)
            for device in lease.devices:
                owners[device].release()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(40)))
    assert [path.name for path in folder.iterdir()] == ["cuda.v2.json"]


def test_higher_priority_goes_first(folder):
    pool, order = Pool("cuda", (0,)), []

    def work(priority):
        with pool.lease(1, priority):
            order.append(priority)

    with ThreadPoolExecutor(3) as threads, pool.lease(1):
        for priority in (1, 3, 2):
            threads.submit(work, priority)
        until_queued(folder, 4)
    assert order == [3, 2, 1]


def test_cancel_ends_a_wait(folder):
    pool, cancel = Pool("cuda", (0,)), threading.Event()
    with ThreadPoolExecutor(1) as threads, pool.lease(1):
        waiting = threads.submit(take, pool, 1, cancel=cancel)
        until_queued(folder, 2)
        cancel.set()
        assert isinstance(waiting.exception(20), Cancelled)
    assert take(pool, 1).devices == (0,)


def test_a_killed_process_frees_its_devices(folder):
    code = "from titancheck.launch.pool import *\nwith Pool('cuda', (0,)).lease(1): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ThreadPoolExecutor(1) as threads, subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        holder.stdout.readline()
        waiting = threads.submit(take, Pool("cuda", (0,)), 1)
        until_queued(folder, 2)
        assert not waiting.done()
        holder.kill()
        assert waiting.result(20).devices == (0,)


@pytest.mark.parametrize("overtaken", [0, 1000], ids=["in line", "overdue"])
def test_a_dead_waiter_is_in_nobodys_way(folder, overtaken):
    def seat(name, count, **more):
        return QueueEntry(folder, "cuda", Ticket(name, count, (0, 1), **more))

    holder, dead = seat("holder", 1), seat("dead", 2, priority=9, overtaken=overtaken)
    narrow, wide = seat("narrow", 1), seat("wide", 2)
    assert holder.ask() and not dead.ask()
    dead._close_pipe()  # as the kernel does for a killed process
    assert narrow.ask() and not wide.ask()
    holder.leave()
    narrow.leave()
    assert wide.called(0) and wide.ask() == (0, 1)
    wide.leave()
    assert [path.name for path in folder.iterdir()] == ["cuda.v2.json"]


def test_a_waiter_outlives_a_cleared_folder_and_a_damaged_queue(folder):
    pool = Pool("cuda", (0,))
    with ThreadPoolExecutor(1) as threads, pool.lease(1):
        waiting = threads.submit(take, pool, 1)
        until_queued(folder, 2)
        shutil.rmtree(folder, ignore_errors=True)
        assert waiting.result(20).devices == (0,)
    (folder / "cuda.v2.json").write_text('[{"name": 1}]\n')
    assert take(pool, 1).devices == (0,)


def test_on_cpu_an_oversized_job_takes_everything():
    lease = take(Pool("cpu", (0, 1)), 8, megabytes=10**9)
    assert (lease.devices, lease.env) == ((0, 1), {})


def test_on_cpu_memory_holds_a_job_back_though_cores_are_free(folder, monkeypatch):
    monkeypatch.setattr(host, "usable_megabytes", lambda: 1000)
    pool = Pool("cpu", (0, 1))
    with ThreadPoolExecutor(1) as threads, pool.lease(1, megabytes=600):
        waiting = threads.submit(take, pool, 1, megabytes=600)
        until_queued(folder, 2)
        assert take(pool, 1, megabytes=100).devices == (1,)
        assert not waiting.done()
    assert waiting.result().devices == (0,)


def test_too_few_devices_and_an_unusable_folder_are_usage_errors(folder):
    with pytest.raises(UsageError, match="3 ranks need as many npu devices, and there are 2"):
        take(Pool("npu", (0, 1)), 3)
    folder.write_text("mine")
    with pytest.raises(UsageError, match="TITANCHECK_POOL_DIR"):
        take(Pool("npu", (0, 1)), 1)


def test_a_reserved_or_listening_port_is_not_handed_out():
    with ports.reserve_ports() as (port,):
        only = range(port - 1, port + 1, 2)
        with pytest.raises(UsageError, match="no port is free"), ports.reserve_ports(only):
            pass
        server = socket.create_server(("127.0.0.1", port))
    with server, pytest.raises(UsageError, match="no port is free"), ports.reserve_ports(only):
        pass


def test_a_waiter_is_told_who_holds_the_devices():
    pool, told = Pool("cuda", (0,)), queue.SimpleQueue()

    def wait():
        with pool.lease(1, waiter=Waiter("second", told.put)):
            pass

    with ThreadPoolExecutor(1) as threads, pool.lease(1, waiter=Waiter("first (parity)")):
        threads.submit(wait)
        assert told.get(timeout=30) == f"first (parity) of process {os.getpid()}"
