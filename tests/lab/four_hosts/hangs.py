"""What `explain` must say of each kind of running job, live and from the pages that the agents gave."""
from dataclasses import dataclass, field

from four_hosts.scoring import Json

VICTIM = "n3"


@dataclass
class Expected:
    progress: str
    outcome: str
    cause: str | None = None
    says: list[str] = field(default_factory=list)


def rank(*says: str) -> Expected:
    return Expected("stalled", "application", "rank_stalled", list(says))


QUIET = "Nothing is in flight, so RDMA is not holding it up"
EXPECTED = {
    "healthy": Expected("moving", "no_rdma_fault"),
    "stopped": rank("that rank is stopped", "do_signal_stop"),
    "frozen": rank("that rank is frozen"),
    "blocked": rank("that rank is blocked in the kernel", "percpu_rwsem_wait"),
    "no-receives": rank("posting no receives", "RNR"),
    "no-receives-beside-a-job": rank("posting no receives"),
    "black-hole-ring": Expected("stalled", "rdma_fault", "data_stuck", ["n2 rxe0 has sent", "n3 rxe0 has not"]),
    "black-hole-all": Expected("stalled", "rdma_fault", "data_stuck", ["n3 rxe0"]),
    "spinning": Expected("stalled", "no_rdma_fault", says=[QUIET, "py-spy"]),
    "short-pause": Expected("unknown", "no_rdma_fault", says=["ask again"]),
    "pause": Expected("stalled", "no_rdma_fault", says=[QUIET, "is quiet too"]),
    "throttled": Expected("moving", "rdma_fault", "lossy", ["n3"]),
    "many-qps": rank("that rank is stopped"),
}


def check(name: str, report: Json, pid: int) -> None:
    """`pid` is that of the rank on the victim."""
    expected, conclusion = EXPECTED[name], report["conclusion"]
    told = str([conclusion, report["faults"], report["notes"], report["warnings"]])
    assert (conclusion["progress"], conclusion["outcome"]) == (expected.progress, expected.outcome), told
    assert [fault["cause"] for fault in report["faults"]] == ([expected.cause] if expected.cause else []), told
    culprits = [(each["host"], each["pid"] or None) for each in conclusion["culprits"]]
    victim = VICTIM, pid if expected.cause == "rank_stalled" else None
    assert culprits == ([victim] if expected.cause else []), told
    assert conclusion["drain"] == [] and all(words in told for words in expected.says), told
    assert all(VICTIM in note for note in report["notes"] if "suspicion" in note), told
