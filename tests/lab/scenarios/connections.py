"""What the engine and preload scenarios share."""
import re
import subprocess

import pytest

CONNECTS = "rdma_cm_connects_total"
REJECTS = "rdma_cm_rejects_total"
DISCONNECTS = "rdma_cm_disconnects_total"
TIMEOUTS = "rdma_cm_destroy_timeouts_total"
STUCK = "rdma_cm_destroys_stuck"

# The same scenario has to give the same counts whichever of the two is the authority.
both_authorities = pytest.mark.parametrize("flags", [
    pytest.param(["--no-kernel"], id="applications"), pytest.param([], id="kernel", marks=pytest.mark.matrix_only)])


def established(count):
    return {("active", "established"): count, ("passive", "established"): count}


def recorded_events(path):
    """The rdma_cm events that plain babeltrace2 shows, as (name, {field: text}). An enum gives its label."""
    events = []
    # Without its standard error: a warning would land in the middle of a buffered line.
    printed = subprocess.check_output(["babeltrace2", path], text=True, timeout=120)
    for name, rest in re.findall(r" rdma_cm:(\w+): (.*)", printed):
        fields = re.findall(r'(\w+) = (?:(?:\( )?"([^"]*)"|(-?\d+))', rest)
        events.append((name, {key: text or number for key, text, number in fields if key != "container"}))
    return events


def select(events, name, *fields):
    """The given fields of each event of that name, sorted."""
    return sorted(tuple(values[field] for field in fields) for event, values in events if event == name)
