"""What the preload probe costs an application."""
import os
import statistics
from collections.abc import Iterator

from harness import PRELOAD, PROGRAMS, Figure, losses, output, running_agent, seconds, settled

PRELOADED = {**os.environ, "LD_PRELOAD": str(PRELOAD)}
EVENTS_OF_CALL_COST = 1 + 2 * 101 * 1000


def call_cost() -> tuple[float, float, float]:
    """Nanoseconds that the wrapper adds, of its tracepoint alone, and of one reading of the clock."""
    bare, wrapped, tracepoint, clock = map(float, output([PROGRAMS / "call_cost"], env=PRELOADED).split())
    return wrapped - bare, tracepoint, clock


def wrapped_call() -> Iterator[Figure]:
    added, _, clock = call_cost()
    yield Figure("Added to a call without a session, over a clock's", added / clock, "x", at_most=2,
                 detail=f"{added:.0f} ns and {clock:.0f} ns")
    with running_agent() as agent:
        added, tracepoint, clock = call_cost()
        if losses(settled(agent, "rdma_cm_call_duration_seconds_count", EVENTS_OF_CALL_COST)):
            raise RuntimeError("events were discarded, so the times are too low")
    yield Figure("Added to a wrapped call, over its bare tracepoint", added / tracepoint, "x",
                 detail=f"{added:.0f} ns and {tracepoint:.0f} ns; the clock takes {clock:.0f} ns")


def start_up() -> Iterator[Figure]:
    with running_agent():
        times = [[seconds(["/bin/true"], env=each) for each in (PRELOADED, os.environ)] for _ in range(500)]
    ours, bare = (statistics.median(column) for column in zip(*times))
    yield Figure("A process that never uses the CM, preloaded over not", ours / bare, "x", at_most=2,
                 detail=f"{1000 * (ours - bare):.2f} ms more")
