from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from titancheck.launch.schedule import PATIENCE, Ticket, schedule

FOUR = (0, 1, 2, 3)


@st.composite
def tickets(draw):
    allowed = tuple(sorted(draw(st.sets(st.integers(0, 5), min_size=1))))
    count = draw(st.integers(1, len(allowed)))
    return Ticket("", count, allowed, draw(st.integers(0, 3)), draw(st.integers(0, 10)), budget=10)


def running(queue):
    return {ticket.name: ticket.devices for ticket in queue if ticket.devices}


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(tickets() | st.integers(0, 9), max_size=25))
def test_any_history_is_safe_and_leaves_no_room_unused(events):
    queue = []
    for number, event in enumerate(events):
        if isinstance(event, Ticket):
            queue.append(replace(event, name=str(number)))
        elif names := list(running(queue)):
            queue = [ticket for ticket in queue if ticket.name != names[event % len(names)]]
        before, queue = running(queue), schedule(queue)

        assert before.items() <= running(queue).items()
        used = [device for ticket in queue for device in ticket.devices]
        memory = sum(ticket.megabytes for ticket in queue if ticket.devices)
        assert len(used) == len(set(used)) and memory <= 10
        assert used or not queue
        for ticket in queue:
            if ticket.devices:
                assert len(ticket.devices) == ticket.count and set(ticket.devices) <= set(ticket.allowed)
            elif not any(other.overdue for other in queue):
                assert len(set(ticket.allowed) - set(used)) < ticket.count or memory + ticket.megabytes > 10


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(1, 4), st.integers(1, 3))
def test_an_endless_stream_of_urgent_tickets_starves_nobody(wide, narrow):
    queue = schedule([Ticket(f"first{n}", 1, FOUR, 9) for n in range(4)])
    queue.append(Ticket("patient", wide, FOUR, 0))
    for turn in range(PATIENCE * 4 + 12):
        queue += [Ticket(f"urgent{turn}.{n}", narrow, FOUR, 9) for n in range(2)]
        oldest = next(iter(running(queue)))
        queue = schedule([ticket for ticket in queue if ticket.name != oldest])
        if "patient" in running(queue):
            return
    raise AssertionError("it never ran")


def test_priority_goes_first_and_small_tickets_fill_the_gap():
    queue = [Ticket("small", 1, FOUR, 1), Ticket("wide", 2, FOUR, 5), Ticket("longest", 3, FOUR, 9)]
    assert running(schedule(queue)) == {"longest": (0, 1, 2), "small": (3,)}


def test_neighbouring_devices_are_preferred():
    queue = [Ticket("busy", 1, FOUR, devices=(0,)), Ticket("pair", 2, FOUR)]
    assert running(schedule(queue))["pair"] == (2, 3)
