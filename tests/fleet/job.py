"""A simulated GPU job with a planted fault: which QP fails when, and which rank ends how. It has no rule of ours."""
import heapq
import random
from dataclasses import dataclass, field

KINDS = ["dead host", "rack", "adapter", "link", "rail", "one-way loss", "mtu hole", "dead rank", "aborts spread",
         "two faults", "old trouble", "nothing"]
FEWEST_HOSTS = {"rack": 8, "adapter": 4, "rail": 4, "aborts spread": 8, "two faults": 8}
ONSET = 4000.0  # seconds after the hosts booted
KILLED, SEGFAULTED, ABORTED = 9, 11, 6

Rank = tuple[int, int]  # a host and a rail: each rank has one adapter


@dataclass
class Planted:
    what: str  # "host", "port", "rail", "path" or "process"
    hosts: set[int]
    rail: int | None = None


@dataclass
class End:
    time: float
    signal: int
    by_launcher: bool = False


@dataclass
class Job:
    kind: str
    hosts: int
    rails: int
    all_to_all: bool
    planted: list[Planted] = field(default_factory=list)
    failures: list[tuple[float, Rank, int]] = field(default_factory=list)  # when whose QP to which host ran out
    ends: dict[Rank, End] = field(default_factory=dict)
    dead: set[int] = field(default_factory=set)
    link_events: list[tuple[float, Rank, bool]] = field(default_factory=list)  # whether it is then up
    over: float = ONSET + 100

    def peers(self, host: int) -> list[int]:
        around = range(self.hosts) if self.all_to_all else [(host - 1) % self.hosts, (host + 1) % self.hosts]
        return sorted(set(around) - {host})


def plant(job: Job, dice: random.Random) -> list[tuple[Rank, int]]:
    """Returns the connections that break, each as one end and the other end's host."""
    host, rail = dice.randrange(job.hosts), dice.randrange(job.rails)

    def power_off(*hosts: int) -> list[tuple[Rank, int]]:
        job.dead |= set(hosts)
        job.planted.append(Planted("host", set(hosts)))
        return [((gone, each), peer) for gone in hosts for each in range(job.rails) for peer in job.peers(gone)]

    def cut_port(owner: int, says_so: bool) -> list[tuple[Rank, int]]:
        job.planted.append(Planted("port", {owner}, rail))
        job.link_events += [(ONSET, (owner, rail), False)] * says_so
        return [((owner, rail), peer) for peer in job.peers(owner)]

    far = (host + job.hosts // 2) % job.hosts
    if job.kind == "old trouble":
        job.link_events += [(ONSET - 3000, (far, rail), False), (ONSET - 2996, (far, rail), True)]
    if job.kind in ("dead host", "aborts spread", "old trouble"):
        return power_off(host)
    if job.kind == "rack":
        return power_off(*((host + each) % job.hosts for each in range(dice.randint(2, min(16, job.hosts // 3)))))
    if job.kind in ("adapter", "link"):
        return cut_port(host, says_so=job.kind == "link")
    if job.kind == "two faults":
        return power_off(host) + cut_port(far, says_so=True)
    if job.kind == "rail":
        job.planted.append(Planted("rail", set(), rail))
        return [((one, rail), other) for one in range(job.hosts) for other in job.peers(one) if one < other]
    if job.kind == "dead rank":
        job.planted.append(Planted("process", {host}))
        job.ends[host, rail] = End(ONSET, dice.choice([KILLED, SEGFAULTED]))
    elif job.kind != "nothing":
        other = dice.choice(job.peers(host))
        job.planted.append(Planted("path", {host, other}))
        return [((host, rail), other)]
    return []


def run(job: Job, broken: list[tuple[Rank, int]], dice: random.Random) -> None:
    """A QP fails only if it has something to send. Its rank then aborts or hangs, and a launcher ends the others."""
    retries = dice.uniform(7, 34)
    aborts = 1 if job.kind == "aborts spread" else dice.choice([0, 0.5, 1])
    has_launcher = dice.random() < 0.7
    job.over = ONSET + 3.5 * retries + 20
    due: list[tuple[float, Rank, int]] = []

    def fail(since: float, rank: Rank, peer: int) -> None:
        heapq.heappush(due, (since + retries + dice.uniform(0, 2), rank, peer))

    def end(rank: Rank, how: End, peers_send: float) -> None:
        job.ends[rank] = how
        for peer in job.peers(rank[0]):
            if dice.random() < peers_send:
                fail(how.time, (peer, rank[1]), rank[0])
        for sibling in ((rank[0], rail) for rail in range(job.rails) if has_launcher and not how.by_launcher):
            if sibling not in job.ends:
                end(sibling, End(how.time + dice.uniform(1, 5), KILLED, True), 0.7)

    for rank, how in list(job.ends.items()):
        end(rank, how, 1)
    for (host, rail), peer in broken:
        ends = [((host, rail), peer), ((peer, rail), host)]
        # A receiver sends too, when it asks for the next data.
        for rank, other in ends if host in job.dead or dice.random() < 0.8 else [dice.choice(ends)]:
            fail(ONSET, rank, other)
    failed = set()
    while due:
        time, rank, peer = heapq.heappop(due)
        if time > job.over - 10 or rank[0] in job.dead or (rank, peer) in failed or (
                rank in job.ends and job.ends[rank].time < time):
            continue
        failed.add((rank, peer))
        job.failures.append((time, rank, peer))
        if rank not in job.ends and dice.random() < aborts:
            end(rank, End(time + dice.uniform(1, 10), ABORTED), 0.7)


def make_job(seed: int, most_hosts: int = 1000) -> Job:
    dice = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    size = dice.choices([(2, 8), (8, 48), (48, 128), (128, 1000)], [30, 62, 7, 1])[0]
    hosts = max(FEWEST_HOSTS.get(kind, 2), min(most_hosts, dice.randint(*size)))
    job = Job(kind, hosts, dice.choice([1, 2, 4, 8]), hosts <= 16 and kind != "aborts spread" and dice.random() < 0.5)
    run(job, plant(job, dice), dice)
    return job
