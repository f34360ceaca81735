"""`cmwatch analyze` beside babeltrace2, its Python bindings and mtail."""
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import (EVENTS_PER_CONNECTION, Figure, load, losses, output, running_agent, scratch, seconds, settled,
                     side_by_side)
from support import CMWATCH, Metrics

ONE_CORE, TWO_CORES = ["taskset", "-c", "0"], ["taskset", "-c", "0,1"]
# Five fields of each event, as the loop that the target was set against reads. Ours reads a dozen.
BT2_LOOP = """
import bt2, sys
for message in bt2.TraceCollectionMessageIterator(sys.argv[1:]):
    if type(message) is bt2._EventMessageConst:
        fields = message.event.payload_field
        row = int(fields["pid"]), int(fields["id"]), str(fields["src"]), str(fields["dst"]), str(fields["device"])
"""
MTAIL_PROGRAM = """
counter destroy_timeouts
/cm_destroy_id_wait_timeout: cm_id=\\S+ timed out/ {
  destroy_timeouts++
}
"""
OTHER_MESSAGES = [
    "audit: type=1400 audit(1700000000.123:{n}): apparmor=\"STATUS\" operation=\"profile_load\" name=\"job-{n}\"",
    "EXT4-fs (nvme0n1p2): mounted filesystem with ordered data mode. Quota mode: none.",
    "mlx5_core 0000:3b:00.0 ens1f0: Link up",
    "cni0: port {n}(veth{n:x}) entered forwarding state",
    "TCP: request_sock_TCP: Possible SYN flooding on port 8080. Sending cookies.  Check SNMP counters.",
    "python3[{n}]: segfault at 0 ip 00007f3a5c1e2b40 sp 00007ffd2a9c1e58 error 4 in libc.so.6[7f3a5c026000+155000]",
    "nfs: server storage-{n} not responding, still trying",
]


def require_count(paths: list[Path], metric: str, expected: int) -> None:
    page = output([CMWATCH, "analyze", "--format", "prometheus", *paths], stderr=subprocess.DEVNULL)
    counted = Metrics(page)(metric)
    if counted != expected:
        raise RuntimeError(f"analyze gives {counted} for {metric}, and the input has {expected}")


def ctf() -> Iterator[Figure]:
    connections = 64 * 800
    with running_agent() as agent:
        output(load(64, 800, 4))
        if losses(settled(agent, "rdma_cm_disconnects_total", connections)):
            raise RuntimeError("the recording lost events")
        agent.stop()
        chunks = sorted(agent.state.glob("traces/apps-*"))
        require_count(chunks, "rdma_cm_connects_total", connections)
        ours, theirs = [CMWATCH, "analyze", *chunks], ["babeltrace2", "-o", "dummy", *chunks]
        one, dummy_one, two, dummy_two = side_by_side(
            [ONE_CORE + ours, ONE_CORE + theirs, TWO_CORES + ours, TWO_CORES + theirs], rounds=9)
        python = seconds([*ONE_CORE, sys.executable, "-c", BT2_LOOP, *chunks])

    events = connections * EVENTS_PER_CONNECTION
    for what, own, other, target in (("babeltrace2 -o dummy, one core", one, dummy_one, 0.8),
                                     ("babeltrace2 -o dummy, two cores", two, dummy_two, 1.3),
                                     ("a Python bt2 loop, one core", one, python, 6)):
        yield Figure(f"CTF analysis over {what}", other / own, "x", at_least=target,
                     detail=f"{events / own / 1000:.0f}k and {events / other / 1000:.0f}k events/s")


def write_synthetic_log(path: Path, lines: int, timeouts_every: int) -> None:
    with path.open("w") as log:
        for n in range(lines):
            message = OTHER_MESSAGES[n % len(OTHER_MESSAGES)].format(n=n)
            if n % timeouts_every == 0:
                message = (f"cm_destroy_id_wait_timeout: cm_id={n // timeouts_every % 10 + 1:016x} timed out. "
                           "state 11 -> 0, refcnt=1")
            log.write(f"[{1000 + n / 100:12.6f}] {message}\n")


def kernel_log() -> Iterator[Figure]:
    with scratch() as directory:
        log = directory / "kern.log"
        write_synthetic_log(log, 1_000_000, timeouts_every=100)
        require_count([log], "rdma_cm_destroy_timeouts_total", 10_000)
        (directory / "timeouts.mtail").write_text(MTAIL_PROGRAM)
        ours, mtail = side_by_side([
            [CMWATCH, "analyze", log],
            ["mtail", "--one_shot", "--progs", directory / "timeouts.mtail", "--logs", log, "--logtostderr",
             "--address", "127.0.0.1", "--port", "0"]], rounds=3, stderr=subprocess.DEVNULL)
    yield Figure("A million log lines: speed over mtail", mtail / ours, "x", at_least=20,
                 detail=f"{ours:.3f} s and {mtail:.2f} s")
