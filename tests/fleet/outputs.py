"""What a simulated job leaves behind: each agent's recording, and the output of NCCL and srun."""
import random
import signal
from datetime import datetime, timezone
from pathlib import Path

from fleet.job import ONSET, Job, Rank
from fleet.recording import Recording

BOOTED = 1_772_600_000
STARTED = ONSET - 3500
JOB = "slurm:4711"


def host_name(host: int) -> str:
    return f"gpu-{host:03}"


def address(host: int, rail: int = 100) -> str:
    """Without a rail, that of the network which NCCL's sockets use."""
    return f"10.{rail}.{host // 250}.{host % 250 + 1}"


def pid_of(rank: Rank) -> int:
    return 20_000 + rank[0] % 97 * 10 + rank[1]


def start_agent(out: Recording, job: Job, host: int) -> None:
    out.add(30, "boot", "agent", value=30 * 10**9, text=f"boot-of-{host}")
    for source, abilities in enumerate([0, 96, 927 + 8192, 1, 0, 0]):
        out.add(30, "coverage", "agent", code=source, status=1, value=abilities)
    out.add(31, "inventory_begin", "netlink")
    for rail in range(job.rails):
        device = f"mlx5_{rail}"
        out.add(31, "device_seen", "sysfs", device=device, code=1)
        out.add(31, "gids_listed", "sysfs", device=device, value=1, text=f"3 v2 {address(host, rail)}\n")
        out.add(31, "inventory_device", "netlink", device=device, value=rail)
        out.add(32, "port_listed", "netlink", device=device, code=1, detail=2, value=1)
        out.add(33, "qp_dump_end", "netlink", id=rail, code=3, value=10**6)
        out.add(33, "qp_watch", "netlink", id=rail, value=31)
    out.add(31, "inventory_end", "netlink")
    out.add(35, "tick", "tracefs")


def record(job: Job, host: int, skew: float, failures: list[tuple[float, Rank, int]]) -> Recording:
    """As an mlx5 host whose QPs may not be listed gives it: a counter rises, and NCCL or its end closes the QP."""
    out = Recording(host_name(host), BOOTED + skew)
    start_agent(out, job, host)
    for rail in range(job.rails):
        pid, ended = pid_of((host, rail)), job.ends.get((host, rail))
        for peer in job.peers(host):
            out.add(STARTED, "qp_move", "kprobe", pid, rail, 2, 1, 0, 1000 + peer, 1000 + host, "python3", JOB,
                    address(host, rail), address(peer, rail), text="4096 3 v2")
            if ended:
                out.add(ended.time + 0.01, "qp_destroy", "kprobe", id=rail, value=1000 + peer)
        if ended:
            out.add(ended.time, "process_end", "kprobe", pid, code=ended.by_launcher, status=ended.signal,
                    process="python3", workload=JOB)
    readings: dict[tuple[float, int], list[int]] = {}
    for time, (_, rail), peer in failures:
        readings.setdefault((time // 2 * 2 + 2, rail), []).append(peer)
    for (time, rail), peers in readings.items():
        out.add(time, "qp_errors", "netlink", id=rail, code=1, value=len(peers), extra=2 * 10**9)
        ended = job.ends.get((host, rail))
        for peer in peers if not ended or ended.time > time else []:
            out.add(time + 0.002, "qp_listed", "netlink", pid_of((host, rail)), rail, 6, value=1000 + peer,
                    extra=1000 + host, process="python3", workload=JOB)
        out.add(time + 0.003, "qp_dump_end", "netlink", id=rail, code=1, value=2 * 10**6)
        out.add(time + 0.1, "tick", "tracefs")
    for time, (owner, rail), up in job.link_events:
        if owner == host:
            out.add(time, "port_event", "kprobe", device=f"mlx5_{rail}", code=9 if up else 10, value=1)
            out.add(time + 0.05, "port_listed", "netlink", device=f"mlx5_{rail}", code=up, detail=2, value=1)
    if job.kind == "mtu hole" and host == min(job.planted[0].hosts):
        connect_through_the_cm(out, host, max(job.planted[0].hosts), job.failures[0][1][1])
    out.add(ONSET - 1 if host in job.dead else job.over, "tick", "tracefs")
    return out


def connect_through_the_cm(out: Recording, host: int, peer: int, rail: int) -> None:
    """Its messages are small."""
    ends = f"{address(host, rail)}:40000", f"{address(peer, rail)}:7471", f"mlx5_{rail}"
    for step, (kind, code) in enumerate([("cm_attach", 0), ("cm_event", 0), ("cm_event", 2), ("cm_send", 0),
                                         ("cm_event", 9)]):
        out.add(ONSET + 6 + step / 100, kind, "tracefs", 900, 1, code, 0, 0, 0, 0, "rping", "", *ends)


def write_recordings(job: Job, seed: int, directory: Path) -> None:
    """Clocks differ by up to two seconds. In a fifth of the fleets, one host in 20 has no agent or loses events."""
    dice = random.Random(seed)
    patchy = dice.random() < 0.2
    by_host: dict[int, list[tuple[float, Rank, int]]] = {}
    for failure in job.failures:
        by_host.setdefault(failure[1][0], []).append(failure)
    for host in range(job.hosts):
        out = record(job, host, dice.uniform(-1, 1), by_host.get(host, []))
        if patchy and host > 0 and dice.random() < 0.05:
            if dice.random() < 0.5:
                continue
            out.lose(ONSET - 5, ONSET + 15)
            out.add(ONSET + 15, "loss", "agent", code=1, text="the buffers were full")
        out.save(directory / host_name(host))


def write_log(job: Job, seed: int, path: Path) -> None:
    dice = random.Random(seed)
    skews = [dice.uniform(-1, 1) for _ in range(job.hosts)]
    lines: list[tuple[float, str]] = []

    def nccl(time: float, rank: Rank, text: str) -> None:
        lines.append((time + skews[rank[0]],
                      f"{host_name(rank[0])}:{pid_of(rank)}:{pid_of(rank) + 90} [{rank[1]}] {text}"))

    for host in range(job.hosts):
        nccl(STARTED, (host, 0), f"NCCL INFO Bootstrap : Using eth0:{address(host)}<0>")
    for time, rank, up in job.link_events:
        nccl(time, rank, f"net_ib.cc:1 NCCL WARN NET/IB : mlx5_{rank[1]}:1 Got async event : port "
             + ("active" if up else "error"))
    for number, (time, rank, peer) in enumerate(job.failures):
        nccl(time, rank, f"net_ib.cc:2 NCCL WARN NET/IB: Got completion from peer {address(peer)}"
                         f"<{30000 + number % 30000}> "
             f"with status=12 opcode=0 len=0 vendor err 129 (Send) localGid ::ffff:{address(*rank)} "
             f"remoteGids::ffff:{address(peer, rank[1])} hca mlx5_{rank[1]}")
    for (host, rail), end in job.ends.items():
        how = signal.strsignal(end.signal)
        lines.append((end.time + 0.5, f"srun: error: {host_name(host)}: task {host * job.rails + rail}: {how}"))
    path.write_text("".join(f"{datetime.fromtimestamp(BOOTED + time, timezone.utc):%FT%T.%f}Z {text}\n"
                            for time, text in sorted(lines)))
