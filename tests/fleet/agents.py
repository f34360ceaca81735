"""What the agents of a simulated job record: the events that the lab's agents do, as mlx5 would give them."""
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from fleet.job import ONSET, SEGFAULTED, Job, Rank
from fleet.recording import Recording
from fleet.sites import BOOTED, host_name

STARTED = ONSET - 3500
BYSTANDER = 7000  # its pid
ENDERS = {"unknown": 0, "launcher": 1, "oom_killer": 2}
ABILITIES = [0, 96, 25503 + 1024, 1, 0, 0]  # of each source; the lab's, and DEVX
RETRY_EXCEEDED, ACK_TIMEOUTS = 1, 4
RTR, RTS, ERR = 2, 3, 6
LISTED_ERRORS, LISTED_ALL = 1, 3


@dataclass
class Qp:
    number: int
    remote: int
    connected: float


def number_qps(job: Job, dice: random.Random) -> dict[tuple[Rank, int], Qp]:
    """Each rank's QP to each host. Hosts that have run the same jobs give out the same numbers."""
    scatter = dice.choice([0, 5000])
    numbers: dict[tuple[Rank, int], int] = {}
    for host in range(job.site.hosts):
        free = [300 + dice.randint(0, scatter) for _ in range(job.site.rails)]
        for rank in ((host, gpu) for gpu in job.gpus):
            for peer in [host] * (job.reaction == "aborts") + job.peers(host):  # UCX has a QP to itself
                numbers[rank, peer] = free[job.rail_of(rank)] = free[job.rail_of(rank)] + 1
    moments: dict[tuple[int, ...], float] = defaultdict(lambda: STARTED + dice.uniform(0, 5))
    return {((host, gpu), peer): Qp(number, numbers[(peer, gpu), host],
                                    moments[gpu, min(host, peer), max(host, peer)] + dice.uniform(0, 0.2))
            for ((host, gpu), peer), number in numbers.items()}


class Agent:
    def __init__(self, job: Job, host: int, booted: float = 0) -> None:
        self._job = job
        self._site = job.site
        self._host = host
        self.out = Recording(host_name(host), BOOTED + booted + job.site.skews[host])
        self._start(f"boot-{booted:.0f}-of-{host}")

    def _start(self, boot: str) -> None:
        out, site = self.out, self._site
        out.add(30, "boot", "agent", value=30 * 10**9, text=boot)
        for source, abilities in enumerate(ABILITIES):
            out.add(30, "coverage", "agent", code=source, status=1, value=abilities)
        out.add(31, "inventory_begin", "netlink")
        for rail in range(site.rails):
            device = site.device(self._host, rail)
            address = site.address(self._host, rail)
            gid = f"0 ib fe80::{self._host:x}:{rail}" if site.is_infiniband else f"3 v2 {address}"
            out.add(31, "device_seen", "sysfs", device=device, code=1)
            out.add(31, "gids_listed", "sysfs", device=device, value=1, text=gid + "\n")
            out.add(31, "inventory_device", "netlink", device=device, value=rail)
            self._list_port(32, rail, True)
            out.add(33, "qp_dump_end", "netlink", id=rail, code=LISTED_ALL, value=10**6)
            out.add(33, "qp_watch", "netlink", id=rail, value=15 if site.counts_retries else 9)
        out.add(31, "inventory_end", "netlink")
        out.add(35, "tick", "tracefs")

    def _list_port(self, time: float, rail: int, is_up: bool) -> None:
        self.out.add(time, "port_listed", "netlink", device=self._site.device(self._host, rail), code=is_up, detail=2,
                     value=1, extra=self._site.lid(self._host, rail) * self._site.is_infiniband)

    def _connect(self, qp: Qp, rail: int, peer: int, pid: int, process: str, workload: str, devx: bool) -> None:
        site = self._site
        setup = f"4096 {'- -' if site.is_infiniband else '3 v2'} {self._job.ack_timeout}/7{' devx' * devx}"
        self.out.add(qp.connected, "qp_move", "kprobe", pid, rail, RTS, RTR, 0, qp.number, qp.remote, process, workload,
                     "" if site.is_infiniband else site.address(self._host, rail), site.address(peer, rail), text=setup)

    def run_rank(self, rank: Rank, qps: dict[int, Qp], devx: bool) -> None:
        job, workload = self._job, self._site.workload(self._host)
        end = job.ends.get(rank)
        for peer, qp in qps.items():
            self._connect(qp, job.rail_of(rank), peer, job.pid(rank), "python3", workload, devx)
            if end:
                self.out.add(end.time + 0.001, "qp_destroy", "kprobe", id=job.rail_of(rank), value=qp.number,
                             detail=devx)
        if end:
            self.out.add(end.time, "process_end", "kprobe", job.pid(rank), code=ENDERS[end.by], status=end.status,
                         process="python3", workload=workload)

    def run_bystander(self, peer: int, ended: float, status: int) -> None:
        """Another job's process, which has one QP, and nothing to send on it."""
        workload = self._site.workload(self._host, is_other=True)
        self._connect(Qp(9000, 9000, STARTED - 200), 0, peer, BYSTANDER, "notebook", workload, False)
        self.out.add(ended, "process_end", "kprobe", BYSTANDER, status=status, process="notebook", workload=workload)
        self.out.add(ended + 0.001, "qp_destroy", "kprobe", value=9000)

    def read_counters(self, failures: list[tuple[float, Rank, Qp]], phase: float, devx: bool) -> None:
        """Every 2 s. A counter names no QP, and the dump that follows lacks those that are gone, or made by DEVX."""
        job, out = self._job, self.out
        readings: dict[tuple[float, int], int] = defaultdict(int)
        for time, rank, _ in failures:
            readings[(time - phase) // 2 * 2 + 2 + phase, job.rail_of(rank)] += 1
        for (time, rail), count in readings.items():
            out.add(time, "qp_errors", "netlink", id=rail, value=count, extra=2 * 10**9,
                    code=RETRY_EXCEEDED if self._site.counts_retries else ACK_TIMEOUTS)
            for failed, rank, qp in failures if not devx else []:
                is_gone = rank in job.ends and job.ends[rank].time < time
                if failed < time and job.rail_of(rank) == rail and not is_gone:
                    out.add(time + 0.002, "qp_listed", "netlink", job.pid(rank), rail, ERR, value=qp.number,
                            extra=qp.remote, process="python3", workload=self._site.workload(self._host))
            out.add(time + 0.003, "qp_dump_end", "netlink", id=rail, code=LISTED_ERRORS, value=2 * 10**6)
            out.add(time + 0.1, "tick", "tracefs")

    def change_link(self, time: float, rail: int, is_up: bool) -> None:
        self.out.add(time, "port_event", "kprobe", device=self._site.device(self._host, rail), code=9 if is_up else 10,
                     value=1)
        self._list_port(time + 0.05, rail, is_up)

    def connect_through_the_cm(self, time: float, peer: int, rail: int) -> None:
        """Its messages are small."""
        site, host = self._site, self._host
        ends = f"{site.address(host, rail)}:40000", f"{site.address(peer, rail)}:7471", site.device(host, rail)
        for step, (kind, code) in enumerate([("cm_attach", 0), ("cm_event", 0), ("cm_event", 2), ("cm_send", 0),
                                             ("cm_event", 9)]):
            self.out.add(time + step / 100, kind, "tracefs", 900, 1, code, 0, 0, 0, 0, "rping", "", *ends)

    def save(self, until: float, directory: Path) -> None:
        self.out.lose(until, float("inf"))
        self.out.add(until, "tick", "tracefs")
        self.out.save(directory)


def watch_job(job: Job, dice: random.Random) -> dict[int, Agent]:
    site = job.site
    agents = {host: Agent(job, host) for host in [*range(site.hosts), *site.strangers]}
    devx = job.reaction == "aborts" and dice.random() < 0.5
    qps: dict[Rank, dict[int, Qp]] = defaultdict(dict)
    for (rank, peer), qp in number_qps(job, dice).items():
        qps[rank][peer] = qp
    for rank, own in qps.items():
        agents[rank[0]].run_rank(rank, own, devx)
    failures: dict[int, list[tuple[float, Rank, Qp]]] = defaultdict(list)
    for time, rank, peer in job.failures:
        failures[rank[0]].append((time, rank, qps[rank][peer]))
    for host, own_failures in failures.items():
        agents[host].read_counters(own_failures, dice.uniform(0, 2), devx)
    for time, host, rail, is_up in job.link_events:
        agents[host].change_link(time, rail, is_up)
    if job.kind == "mtu hole":
        one, other = sorted(job.planted[0].hosts)
        agents[one].connect_through_the_cm(ONSET + 6, other, job.rail_of(job.failures[0][1]))
    # The likeliest to mislead are those on the culprit's host, and those with one of the job's addresses.
    bystanders = {host: host for each in job.planted for host in each.hosts if dice.random() < 0.3}
    bystanders |= {host: host for host in dice.sample(range(site.hosts), dice.choice([0, 0, 1, 2]))}
    for host, peer in (bystanders | dict(zip(site.strangers, reversed(site.strangers)))).items():
        agents[host].run_bystander(peer, ONSET + dice.uniform(-100, 10), dice.choice([0, SEGFAULTED]))
    return agents


def write_recordings(job: Job, seed: int, directory: Path) -> None:
    """As `explain` would find them: a host that is off gives nothing, and neither does one behind a firewall.

    In a fifth of the fleets, one host in 20 has no agent, is behind a firewall, or loses events.
    """
    dice = random.Random(f"agents {seed}")
    is_patchy, returns = dice.random() < 0.2, dice.random() < 0.5
    is_told = job.site.scheduler == "slurm" and dice.random() < 0.7  # Slurm takes five minutes to lose a host
    facts: list[dict[str, object]] = []
    directory.mkdir(exist_ok=True)
    for host, agent in watch_job(job, dice).items():
        trouble = dice.choice(["no agent", "firewall", "loss"]) if is_patchy and dice.random() < 0.05 else None
        if trouble == "loss":
            agent.out.lose(ONSET - 5, ONSET + 15)
            agent.out.add(ONSET + 15, "loss", "agent", code=1, text="the buffers were full")
        if host in job.dead and not returns:
            facts.append({"kind": "agent_absent", "host": host_name(host), "status": 1})
            facts += [{"kind": "lost_by_scheduler", "host": host_name(host)} for _ in range(is_told)]
        elif trouble in ("no agent", "firewall") and 0 < host < job.site.hosts:
            facts.append({"kind": "agent_absent", "host": host_name(host), "status": int(trouble == "firewall")})
        elif host in job.dead:  # its last events never reached its disk
            agent.save(job.dead[host] - dice.uniform(0, 30), directory / host_name(host) / "before")
            Agent(job, host, job.over + 60).save(90, directory / host_name(host) / "after")
        else:
            agent.save(job.over + 150 * returns, directory / host_name(host))
    if facts:
        lines = (json.dumps({"cmwatch_facts": 1, **fact}) + "\n" for fact in facts)
        (directory / "asked.facts").write_text("".join(lines))
