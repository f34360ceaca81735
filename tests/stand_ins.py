"""Stand-ins for agents: one that has a written status, and many that serve written facts on loopback."""
import asyncio
import contextlib
import json
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WELL = {"faults": [], "recent": [], "coverage": {"inventory": 2, "ports": 2},
        "ports": {"devices": 8, "known": 8, "active": 8, "unchanged_seconds": 600}}


def with_fault(cause: str, certainty: str = "observed") -> dict[str, Any]:
    fault = {"id": "8000000000a1", "cause": cause, "certainty": certainty, "device": "mlx5_3",
             "summary": f"mlx5_3 has the fault {cause} | and a summary that is longer than node-problem-detector reads"}
    return WELL | {"faults": [fault]}


@contextlib.contextmanager
def agent_with_status(state: Path, status: dict[str, Any]) -> Iterator[None]:
    def answer() -> None:
        with contextlib.suppress(OSError):
            while True:
                with server.accept()[0] as client:
                    client.sendall(json.dumps(status).encode())

    path = state / "run/status.sock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with socket.create_server(str(path), family=socket.AF_UNIX) as server:
        threading.Thread(target=answer, daemon=True).start()
        yield
        server.shutdown(socket.SHUT_RDWR)
    path.unlink()


def loopback_address(host: int, rail: int = 0) -> str:
    return f"127.{rail + 1}.{host // 250}.{host % 250 + 1}"


def facts_page(host: int, rails: int, peers: list[int], lost: int | None = None, job: str = "4711") -> bytes:
    """A host that has watched for an hour, with job 4711's QPs to `peers`. Those to `lost` failed a minute ago."""
    now = time.time_ns()
    hour = {"begin": now - 3600 * 10**9, "known": now - 3600 * 10**9, "last": now}
    lately = dict.fromkeys(["begin", "known", "last"], now - 60 * 10**9)
    lines: list[dict[str, Any]] = [{"kind": "header", "time": now, "boot_id": "1", "clock_offset": 0},
                                   {"kind": "watched", "status": 3, "value": 1, **hour}]
    for rail in range(rails):
        own = {"device": f"mlx5_{rail}", "source": loopback_address(host, rail)}
        lines.append({"kind": "has_address", **own, **hour})
        lines += [{"kind": "connected_with", **own, "peer": loopback_address(peer, rail), "value": 4096, **hour}
                  for peer in peers]
        if lost is not None:
            lines.append({"kind": "retries_exceeded", **own, "peer": loopback_address(lost, rail), "pid": 900 + rail,
                          "process": "python3", "workload": f"slurm:{job}", "finding": "qp_failed", **lately})
    return "".join(json.dumps({"cmwatch_facts": 1, "host": f"gpu-{host:03}", **line}, separators=(",", ":")) + "\n"
                   for line in lines).encode()


@contextlib.contextmanager
def agents_with_facts(pages: dict[int, bytes | None], port: int) -> Iterator[list[bytes]]:
    """Each at its host's first address. One whose page is None hangs. Yields a list that gains each request."""
    requests: list[bytes] = []
    by_address = {loopback_address(host): page for host, page in pages.items()}

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(writer):
            requests.append(await reader.readuntil(b"\r\n\r\n"))
            if (page := by_address[writer.get_extra_info("sockname")[0]]) is None:
                await reader.read()
            else:
                writer.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n" + page)
                await writer.drain()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(answer, list(by_address), port))
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        yield requests
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        server.close()
        for task in (hanging := asyncio.all_tasks(loop)):
            task.cancel()
        if hanging:
            loop.run_until_complete(asyncio.wait(hanging))
