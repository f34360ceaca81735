"""A simulated GPU job with a planted fault: which QP fails when, and which rank ends how. It has no rule of ours."""
import heapq
import itertools
import random
from collections import defaultdict
from dataclasses import dataclass, field

from fleet.sites import Site

KINDS = ["dead host", "rack", "adapter", "link", "rail", "one-way loss", "mtu hole", "dead rank", "aborts spread",
         "two faults", "old trouble", "nothing", "leaf", "spine", "later fault", "cancelled"]
FEWEST_HOSTS = {"rack": 8, "adapter": 4, "rail": 4, "aborts spread": 8, "two faults": 8, "leaf": 8, "spine": 12,
                "later fault": 8}
# What a rank does at its first error. The lab has as many runs of the first as of the last.
REACTIONS = {"aborts": 4, "watchdog": 2, "waits": 4}
ONSET = 4000.0  # seconds after the hosts booted
KILLED, SEGFAULTED, ABORTED, TERMINATED, EXITED_WITH_1 = 9, 11, 6, 15, 1 << 8  # as wait() gives them

Rank = tuple[int, int]  # a host and a GPU


@dataclass
class Planted:
    what: str  # "host", "port", "switch", "rail", "path", "spine" or "process"
    hosts: set[int]
    rail: int | None = None


@dataclass
class End:
    time: float
    status: int
    by: str = "unknown"  # or "launcher", or "oom_killer"


@dataclass
class Job:
    kind: str
    site: Site
    all_to_all: bool
    reaction: str
    ack_timeout: int
    planted: list[Planted] = field(default_factory=list)
    failures: list[tuple[float, Rank, int]] = field(default_factory=list)  # when whose QP to which host ran out
    ends: dict[Rank, End] = field(default_factory=dict)
    dead: dict[int, float] = field(default_factory=dict)  # when each lost its power
    link_events: list[tuple[float, int, int, bool]] = field(default_factory=list)  # a host, a rail, and if it is up
    cancelled: float | None = None  # when the scheduler began to end it
    over: float = ONSET + 100

    @property
    def gpus(self) -> range:
        return range(self.site.rails * (1 + self.site.is_bonded))

    def rail_of(self, rank: Rank) -> int:
        return rank[1] % self.site.rails

    def peers(self, host: int) -> list[int]:
        hosts = self.site.hosts
        return sorted(set(range(hosts) if self.all_to_all else [(host - 1) % hosts, (host + 1) % hosts]) - {host})

    def pid(self, rank: Rank) -> int:
        return 20_000 + rank[0] % 97 * 20 + rank[1]


Cut = tuple[float, int, int, int]  # from when two hosts cannot talk on a rail


def plant(job: Job, dice: random.Random) -> list[Cut]:
    hosts, rails = job.site.hosts, range(job.site.rails)
    host, rail = dice.randrange(hosts), dice.choice(rails)
    far = (host + hosts // 2) % hosts
    pairs = [(one, other) for one in range(hosts) for other in job.peers(one) if one < other]

    def power_off(*gone: int, time: float = ONSET) -> list[Cut]:
        job.dead |= dict.fromkeys(gone, time)
        job.planted.append(Planted("host", set(gone)))
        return [(time, one, peer, each) for one in gone for each in rails for peer in job.peers(one)]

    def cut_ports(what: str, *owners: int, says_so: bool = True, time: float = ONSET) -> list[Cut]:
        job.planted.append(Planted(what, set(owners), rail))
        job.link_events += [(time + dice.uniform(0, 0.3), owner, rail, False) for owner in owners if says_so]
        return [(time, owner, peer, rail) for owner in owners for peer in job.peers(owner)]

    def neighbours() -> list[int]:
        count = dice.randint(2 + (job.kind == "leaf"), max(3, min(16, hosts // 3)))
        return [(host + each) % hosts for each in range(count)]

    if job.kind == "old trouble":
        job.link_events += [(ONSET - 3000, far, rail, False), (ONSET - 2996, far, rail, True)]
    if job.kind in ("dead host", "aborts spread", "old trouble"):
        return power_off(host)
    if job.kind == "rack":
        return power_off(*neighbours())
    if job.kind in ("adapter", "link"):
        return cut_ports("port", host, says_so=job.kind == "link")
    if job.kind == "leaf":
        return cut_ports("switch", *neighbours())
    if job.kind in ("two faults", "later fault"):
        later = dice.uniform(10, 60) * (job.kind == "later fault")
        return power_off(host) + cut_ports("port", far, time=ONSET + later)
    if job.kind == "rail":
        job.planted.append(Planted("rail", set(), rail))
        return [(ONSET, *pair, rail) for pair in pairs]
    if job.kind == "spine":  # of the connections between leaves, it carries some on every rail
        job.planted.append(Planted("spine", set()))
        crossing = [(ONSET, *pair, each) for pair in pairs for each in rails if pair[0] // 4 != pair[1] // 4]
        return dice.sample(crossing, max(3, len(crossing) // 4))
    if job.kind == "dead rank":
        job.planted.append(Planted("process", {host}))
        job.ends[host, dice.choice(job.gpus)] = dice.choice(
            [End(ONSET, KILLED), End(ONSET, SEGFAULTED), End(ONSET, KILLED, "oom_killer"), End(ONSET, EXITED_WITH_1)])
    elif job.kind == "cancelled":
        job.cancelled = ONSET
    elif job.kind != "nothing":
        other = dice.choice(job.peers(host))
        job.planted.append(Planted("path", {host, other}))
        return [(ONSET, host, other, rail)]
    return []


class Aftermath:
    """A QP fails only once it has something to send. Its rank then aborts or waits, and a launcher ends the others."""

    def __init__(self, job: Job, dice: random.Random) -> None:
        self._job = job
        self._dice = dice
        # Eight tries, and an adapter may take longer for each than it is told.
        self._retries = 8 * 4.096e-6 * 2 ** job.ack_timeout * dice.uniform(1, 1.5)
        self._step = dice.choices([0.2, 2, 15], [5, 3, 2])[0]  # within which a QP next sends
        self._kills = dice.choices(["nothing", "the host", "the job"], [3, 4, 3])[0]  # when a rank has failed
        self._due: list[tuple[float, int, Rank, int | End]] = []
        self._order = itertools.count()
        job.over = ONSET + 3.5 * (self._retries + self._step) + 90

    def _expect(self, time: float, rank: Rank, what: int | End) -> None:
        """A rank's end, or the failure of its QP to a host."""
        heapq.heappush(self._due, (time, next(self._order), rank, what))

    def _lose(self, since: float, rank: Rank, peer: int) -> None:
        self._expect(since + self._dice.uniform(0, self._step) + self._retries, rank, peer)

    def _stop(self, hosts: range, time: float) -> None:
        """Some programs catch SIGTERM, and take their time."""
        lingers = self._dice.choice([0, 0, 10])
        for rank in itertools.product(hosts, self._job.gpus):
            end = End(time + self._dice.uniform(0, 0.3 + lingers), EXITED_WITH_1 if lingers else TERMINATED, "launcher")
            self._expect(end.time, rank, end)

    def _end(self, rank: Rank, end: End, is_first: bool) -> None:
        job = self._job
        job.ends[rank] = end
        for peer in job.peers(rank[0]):
            # Later on, most ranks only wait to receive.
            if is_first or self._dice.random() < 0.7:
                self._lose(end.time, (peer, rank[1]), rank[0])
        if end.by == "launcher" or self._kills == "nothing":
            return
        if self._kills == "the host":
            self._stop(range(rank[0], rank[0] + 1), end.time + self._dice.uniform(1, 5))
        elif job.cancelled is None:
            # Only Slurm can be asked about a job in which no QP has failed.
            patience = 0 if job.failures or job.site.scheduler == "slurm" else self._retries + self._step
            job.cancelled = end.time + patience + self._dice.uniform(1, 30)
            self._stop(range(job.site.hosts), job.cancelled)

    def _cut(self, cuts: list[Cut]) -> None:
        job = self._job
        for time, one, other, rail in cuts:
            for gpu in job.gpus[rail::job.site.rails]:
                ends = [((one, gpu), other), ((other, gpu), one)]
                # A receiver sends too, when it asks for the next data.
                for rank, peer in ends if one in job.dead or self._dice.random() < 0.8 else [self._dice.choice(ends)]:
                    self._lose(time, rank, peer)

    def run(self, cuts: list[Cut]) -> None:
        job = self._job
        self._cut(cuts)
        if job.cancelled is not None:
            self._stop(range(job.site.hosts), job.cancelled)
        for rank, end in list(job.ends.items()):
            self._end(rank, end, True)
        lost: dict[Rank, set[int]] = defaultdict(set)
        while self._due:
            time, _, rank, what = heapq.heappop(self._due)
            if time > job.over - 10 or time >= job.dead.get(rank[0], job.over) or rank in job.ends:
                continue
            if isinstance(what, End):
                self._end(rank, what, False)
            elif what not in lost[rank]:
                lost[rank].add(what)
                job.failures.append((time, rank, what))
                if job.reaction != "waits":
                    time += self._dice.uniform(*((0.002, 0.1) if job.reaction == "aborts" else (1, 10)))
                    self._expect(time, rank, End(time, ABORTED))


def make_job(seed: int, most_hosts: int = 1000, fewest_hosts: int = 2) -> Job:
    dice = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    size = dice.choices([(2, 8), (8, 48), (48, 128), (128, 1000)], [30, 62, 7, 1])[0]
    hosts = max(FEWEST_HOSTS.get(kind, 2), fewest_hosts, min(most_hosts, dice.randint(*size)))
    site = Site(hosts, dice.choice([1, 2, 4, 8]), dice, needs_roce=kind == "mtu hole")
    spreads = kind == "aborts spread"
    job = Job(kind, site, all_to_all=hosts <= 16 and not spreads and dice.random() < 0.5,
              reaction="aborts" if spreads else dice.choices(list(REACTIONS), list(REACTIONS.values()))[0],
              ack_timeout=dice.choices([15, 17, 18, 20, 22, 23], [1, 1, 3, 3, 1, 1])[0])  # 1 s to 4.6 minutes
    Aftermath(job, dice).run(plant(job, dice))
    return job
