"""Many hosts, peers and outages: the cost may grow no faster than their number."""
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import Command, Figure, cpu_seconds, pid_of, scratch
from scale_rows import CM_ATTACH, CM_EVENT, CM_SEND, TRACEFS, fed_agent, frame, numbered
from stand_ins import agents_with_facts, facts_page, loopback_address
from support import CMWATCH

UNREACHABLE, ETIMEDOUT = 7, -110


def cost(command: Command, output: Path) -> tuple[float, float]:
    """Seconds of CPU, and the peak RSS in MiB. GNU time keeps this process's own memory out of that."""
    with output.open("w") as file:
        measured = subprocess.run(["/usr/bin/time", "--format=%U %S %M", *map(str, command)], stdout=file,
                                  stderr=subprocess.PIPE, text=True, check=True)
    user, system, kib = map(float, measured.stderr.splitlines()[-1].split())
    return user + system, kib / 1024


def hangs_of(hosts: int) -> str:
    return "".join(f"Mar  5 02:00:00 node{host:05} kernel: cm_destroy_id_wait_timeout: cm_id={host + 1:016x} "
                   "timed out. state 2 -> 0, refcnt=2\n" for host in range(hosts))


def outages_of_one_peer(count: int) -> str:
    lines = []
    for number in range(2 * count):
        ends, start = f"src=198.51.100.1:{10_000 + number % 50_000} dst=198.51.100.2:7471", 100 + number * 30
        steps = [("cm_id_attach", 0, "device=mlx5_0"), ("cm_send_req", 0, "tos=0 qp_num=5"),
                 ("cm_send_rtu", 1, "tos=0") if number % 2 else ("cm_event_handler", 20, "tos=0 UNREACHABLE (7/-110)"),
                 ("cm_id_destroy", 21, "tos=0")]
        lines += [f"job-500 [000] ..... {start + later}.000000: {name}: cm.id={number} {ends} {rest}\n"
                  for name, later, rest in steps]
    return "".join(lines)


def growth() -> Iterator[Figure]:
    with scratch() as directory:
        def analyze(text: str, form: str, sign: str, expected: int) -> tuple[float, float]:
            (directory / "input").write_text(text)
            best = min(cost([CMWATCH, "analyze", "--format", form, directory / "input"], directory / "output")
                       for _ in range(3))
            if (found := (directory / "output").read_text().count(sign)) != expected:
                raise RuntimeError(f"analyze gives {sign} {found} times, and the input has {expected}")
            return best

        few, many = (analyze(hangs_of(hosts), "prometheus", "\ncmwatch_incidents_total{", hosts)[0]
                     for hosts in (1000, 10_000))
        yield Figure("--format prometheus, 10,000 hosts over 1,000", many / few, "x", 12,
                     detail=f"{many:.2f} s and {few:.2f} s")
        few, many = (analyze(outages_of_one_peer(count), "prometheus", f'cause="silent"}} {count}\n', 1)[0]
                     for count in (2000, 20_000))
        yield Figure("20,000 outages of one peer over 2,000", many / few, "x", 12,
                     detail=f"{many:.2f} s and {few:.2f} s")
        _, memory = analyze(hangs_of(65_000), "text", "65000 of 65000 hosts", 1)
        yield Figure("A 7 MB log of 65,000 hosts: peak RSS", memory, "MiB", 300)


def failing_peers() -> Iterator[Figure]:
    """Each of 10,000 peers fails a connect every 20 s."""
    peers, period = 10_000, 20

    def attempt(number: int) -> list[bytes]:
        ends = f"198.51.100.1:{10_000 + number % 50_000}", f"198.18.{number % peers // 250}.{number % 250 + 1}:7471"
        return [frame(CM_ATTACH, TRACEFS, (number, 0, 0, 0, 0, 0), *ends, "mlx5_0"),
                frame(CM_SEND, TRACEFS, (number, 0, 0, 0, 5, 0), *ends),
                frame(CM_EVENT, TRACEFS, (number, UNREACHABLE, 0, ETIMEDOUT, 0, 0), *ends)]

    with fed_agent() as (agent, reader):
        def feed(first_second: int, seconds: int) -> None:
            each, start = peers // period, time.monotonic()
            for second in range(seconds):
                numbers = range((first_second + second) * each, (first_second + second + 1) * each)
                reader.sendall(numbered([part for number in numbers for part in attempt(number)]))
                time.sleep(max(0, start + second + 1 - time.monotonic()))

        feed(0, period)
        before = cpu_seconds(pid_of(agent))
        feed(period, period)
        share = 100 * (cpu_seconds(pid_of(agent)) - before) / period
        agent.wait_until(lambda metrics: metrics("rdma_cm_connects_total", outcome="unreachable") == 2 * peers and
                         metrics("rdma_cm_faults_active", cause="silent") > 0)
    yield Figure("The agent, with 10,000 failing peers", share, "% core", 5)


def explain() -> Iterator[Figure]:
    hosts, dead, port = 1000, 417, 10987
    hung = range(900, 910)
    pages = {host: None if host in hung else
             facts_page(host, 8, [(host + step) % hosts for step in (-8, -1, 1, 8)],
                        dead if abs(host - dead) in (1, 8) else None) for host in range(hosts)}
    with scratch() as directory, agents_with_facts(pages, port):
        start = time.monotonic()
        _, memory = cost([CMWATCH, "explain", "--format", "json", "--agents",
                          ",".join(f"{loopback_address(host)}:{port}" for host in pages)], directory / "output")
        took = time.monotonic() - start
        conclusion = json.loads((directory / "output").read_text())["conclusion"]
    if conclusion["hosts_seen"] != hosts - len(hung) or len(conclusion["blind"]) != len(hung):
        raise RuntimeError(f"explain gives {conclusion}")
    yield Figure("explain, with 1,000 agents of which 10 hang", took, "s", 10)
    yield Figure("  its peak RSS", memory, "MiB", 500)
