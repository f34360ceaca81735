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


def aborted_page(host: int, hosts: int, peers: int, dead: int) -> bytes:
    """Each of eight ranks had QPs to the nearest `peers` hosts, and aborted at its first error, which names none."""
    now = time.time_ns()
    near = [(host + step) % hosts for step in range(-peers // 2, peers // 2 + 1) if step != 0]
    waves = -(-min((host - dead) % hosts, (dead - host) % hosts) // (peers // 2))
    failed = now - (2500 - 9 * waves) * 10**9
    lines: list[dict[str, object]] = []
    for rail in range(8):
        owner: dict[str, object] = {"pid": 900 + rail, "process": "python3", "workload": "slurm:4711"}
        ends = [f"{loopback_address(peer, rail)} {300 + peer} {300 + host}" for peer in near]
        first, every = ([dict(owner, ends=",".join(part))] for part in (ends[:64], ends))
        story: list[tuple[int, dict[str, object]]] = [
            (now - 3000 * 10**9, {"kind": "connected_with", "value": 4096, "qps": first}),
            (failed, {"kind": "retries_exceeded", "finding": "qp_failed", "retry_time": 8 * 10**9, "qps": every,
                      "qps_are_all": True}),
            (failed + 10**6, {"kind": "process_ended", "status": -1, "qps": first}),
            (failed + 10**6, {"kind": "process_ended", "status": 6})]
        for when, fact in story:
            lines.append({"cmwatch_facts": 1, "host": f"gpu-{host:03}", "device": f"mlx5_{rail}", **owner, **fact,
                          **dict.fromkeys(["begin", "known", "last"], when)})
    return facts_page(host, 8, []) + "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines).encode()


def explain_aborted() -> Iterator[Figure]:
    """One host of the job is dead, and every failure is ambiguous."""
    def measure(hosts: int, peers: int) -> tuple[float, float, float]:
        dead, port = 41, 10987
        pages: dict[int, bytes | None] = {host: aborted_page(host, hosts, peers, dead)
                                          for host in range(hosts) if host != dead}
        with scratch() as directory, agents_with_facts(pages, port):
            start = time.monotonic()
            cpu, memory = cost([CMWATCH, "explain", "--format", "json", "--agents", ",".join(
                f"{loopback_address(host)}:{port}" for host in range(hosts))], directory / "output")
            took = time.monotonic() - start
            conclusion = json.loads((directory / "output").read_text())["conclusion"]
        if [culprit["address"] for culprit in conclusion["culprits"]] != [loopback_address(dead)]:
            raise RuntimeError(f"explain gives {conclusion}")
        return took, cpu, memory

    took, _, memory = measure(1000, 750)
    yield Figure("explain, on 1,000 hosts with 6,000 QPs each", took, "s", 10)
    yield Figure("  its peak RSS", memory, "MiB", 500)
    few, many = (min(measure(hosts, 4)[1] for _ in range(3)) for hosts in (100, 1000))
    yield Figure("explain's CPU, 1,000 hosts over 100", many / few, "x", 12, detail=f"{many:.2f} s and {few:.2f} s")
