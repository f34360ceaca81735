"""Many ids at once: nothing may walk them all for an event, a tick or a scrape."""
import contextlib
import itertools
import socket
import statistics
import struct
import time
from collections.abc import Iterator
from pathlib import Path

from agent_rows import scrape_seconds
from harness import Figure, memory_mib, pid_of, scratch, side_by_side
from offline_rows import require_count
from support import CMWATCH, Agent, Metrics

HELD = 200_000
# Kinds, origins and sources, as probes/events numbers them.
CM_ATTACH, CM_EVENT, CM_SEND, COVERAGE, DEVICE = 12, 13, 15, 40, 56
QP_MOVE, QP_DUMP_END, QP_WATCH = 60, 64, 65
TRACEFS, KPROBE, NETLINK = 2, 3, 5
RTR = 2
sequence = itertools.count(1)


def pair(number: int) -> tuple[str, str]:
    return f"198.51.100.1:{10_000 + number % 50_000}", f"198.51.100.{10 + number // 50_000}:7471"


def connection_lines(number: int, when: float) -> str:
    source, destination = pair(number)
    head, ends = f"job-500 [000] ..... {when:.6f}:", f"src={source} dst={destination}"
    return (f"{head} cm_id_attach: cm.id=0 {ends} device=mlx5_0\n"
            f"{head} cm_event_handler: cm.id={number} {ends} tos=0 ADDR_RESOLVED (0/0)\n"
            f"{head} cm_send_req: cm.id={number} {ends} tos=0 qp_num={number + 2}\n"
            f"{head} cm_send_rtu: cm.id={number} {ends} tos=0\n")


def long_trace() -> Iterator[Figure]:
    burst = "".join(connection_lines(number, 100 + number / 10_000) for number in range(50_000))
    hour = "".join(connection_lines(50_000 + second, 110 + second) for second in range(3600))
    with scratch() as directory:
        paths = [directory / "burst", directory / "hour"]
        for path, text, count in zip(paths, (burst, burst + hour), (50_000, 53_600)):
            path.write_text(text)
            require_count([path], "rdma_cm_connections", count)
        alone, longer = side_by_side([[CMWATCH, "analyze", path] for path in paths], rounds=5)
    yield Figure("50,000 held and an hour more, over the burst alone", longer / alone, "x", at_most=1.5,
                 detail=f"{longer:.2f} s and {alone:.2f} s")


def frame(kind: int, origin: int, numbers: tuple[int, int, int, int, int, int], *texts: str) -> bytes:
    """All of a frame after its sequence number. `numbers` are id, code, detail, status, value and extra."""
    head = struct.pack("=qBBIIQiiiqq", time.monotonic_ns(), kind, origin, 500, 500, *numbers)
    return head + b"".join(struct.pack("=H", len(text)) + text.encode() for text in (*texts, *[""] * 6)[:6])


def numbered(frames: list[bytes]) -> bytes:
    return b"".join(struct.pack("=IQ", 8 + len(body), next(sequence)) + body for body in frames)


def connection_frames(number: int) -> Iterator[bytes]:
    ends, owner, qp = pair(number), ("job", "slurm:1234567"), number + 2
    yield frame(CM_ATTACH, TRACEFS, (0, 0, 0, 0, 0, 0), *ends, "mlx5_0")
    yield frame(CM_EVENT, TRACEFS, (number, 0, 0, 0, 0, 0), *ends)
    yield frame(CM_SEND, TRACEFS, (number, 0, 0, 0, qp, 0), *ends, "", *owner)
    yield frame(QP_MOVE, KPROBE, (0, RTR, 1, 0, qp, qp), *(end.partition(":")[0] for end in ends), "", *owner)
    yield frame(CM_SEND, TRACEFS, (number, 4, 0, 0, 0, 0), *ends)


@contextlib.contextmanager
def fed_agent() -> Iterator[tuple[Agent, socket.socket]]:
    """The real agent, and the probe's end of its socket."""
    with scratch() as directory, socket.socket(socket.AF_UNIX) as server:
        path = Path(directory / "probe.sock")
        server.bind(str(path))
        path.chmod(0o666)
        server.listen()
        with Agent(directory, config={"kernel": {"socket": str(path)}, "limits": {"ids": HELD + 1}}) as agent:
            frames = [frame(COVERAGE, TRACEFS, (0, source, 0, 1, 0xffff, 0)) for source in (1, 2)]
            frames += [frame(DEVICE, KPROBE, (0, 0, 0, 0, 0, 0), "", "", "mlx5_0"),
                       frame(QP_DUMP_END, NETLINK, (0, 3, 0, 0, 0, 0))]
            greeting = struct.pack("=IIQ", 0x4b574d43, 1, 1) + numbered(frames)
            while True:  # the supervisor has connected too, only to see whether a probe runs
                with server.accept()[0] as reader:
                    try:
                        reader.sendall(greeting)
                    except OSError:
                        continue
                    yield agent, reader
                    return


def held() -> Iterator[Figure]:
    """No guest could hold so many."""
    with fed_agent() as (agent, reader):
        empty = statistics.median(scrape_seconds(agent, "identity") for _ in range(20))
        reader.sendall(numbered([each for number in range(HELD) for each in connection_frames(number)]))

        def holds_all(metrics: Metrics) -> bool:
            # The agent finds no device to ask, and would leave the gauge out.
            reader.sendall(numbered([frame(QP_WATCH, NETLINK, (0, 0, 0, 0, 1, 0))]))
            return bool(metrics("rdma_cm_connections") == metrics("rdma_cm_qps") == HELD)

        agent.wait_until(holds_all, 20)
        scrape = statistics.median(scrape_seconds(agent, "identity") for _ in range(20))
        yield Figure("200,000 ids and 200,000 QPs held: peak RSS", memory_mib(pid_of(agent), "VmHWM"), "MiB", 100)
        yield Figure("  a scrape, over one with none", scrape / empty, "x", 2, detail=f"{1000 * scrape:.2f} ms")
