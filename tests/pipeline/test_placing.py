"""Who is blamed among many hosts, where a name, an address or a clock misleads."""
import re
import tarfile

import pytest
from reports import analyze
from support import DATA

PLACING = DATA / "placing"


def told(report):
    conclusion = report["conclusion"]
    return (conclusion["outcome"], [fault["cause"] for fault in report["faults"]],
            sorted(culprit["host"] for culprit in conclusion["culprits"]), conclusion["drain"])


KILLED = "application", ["process_ended"]
RAIL = "rdma_fault", ["rail"], [], []
B_DIED = "rdma_fault", ["retry_exceeded"], ["b"], ["b"]
WRITTEN = {
    "rank-killed": (*KILLED, ["gpu2"], []),
    "rank-killed-infiniband": (*KILLED, ["gpu2"], []),  # peers are LIDs
    "rank-killed-timeout-23": (*KILLED, ["gpu2"], []),  # the QP fails after 240 s
    "clock-2min": (*KILLED, ["gpu1"], []),  # the killed rank's clock is fast
    "reused-address": (*KILLED, ["gpu1"], []),  # a host outside the job has gpu1's address
    "renumbered-rail": RAIL,  # it is mlx5_0 on some hosts, and mlx5_2 on others
    "rail-fails-slowly": RAIL,  # the hosts notice 4 s apart
    "two-jobs-one-namespace": ("rdma_fault", ["path_cut"], [], []),  # another pod there had crashed
    "dead-host-and-other-pod": B_DIED,
    "dead-host-and-old-mtu": B_DIED,  # a QP of 35 minutes before had another MTU
    "two-dead-hosts": ("rdma_fault", ["retry_exceeded"], ["b", "x"], ["b", "x"]),  # 20 s apart
    "waiting-rank-aborts": ("application", [], [], []),  # gpu2's rank hangs, and a watchdog aborts gpu1's
}


def test_every_file_has_its_result():
    assert {path.stem for path in PLACING.glob("*.facts")} == set(WRITTEN)


@pytest.mark.parametrize("name", WRITTEN)
def test_written_facts(name):
    report = analyze(PLACING / f"{name}.facts")
    assert told(report) == WRITTEN[name]
    assert ["clock" in warning for warning in report["warnings"]] == [True] * (name == "clock-2min")


@pytest.mark.parametrize("name", WRITTEN)
def test_the_same_facts_with_ipv6_addresses(name):
    facts = re.sub(r"(\d+)\.(\d+)\.(\d+)\.(\d+)", r"fd00::\1:\2:\3:\4", (PLACING / f"{name}.facts").read_text())
    assert told(analyze("-", input=facts)) == WRITTEN[name]


def test_an_abort_alone_points_at_the_rank_that_did_not_abort():
    conclusion = analyze(PLACING / "waiting-rank-aborts.facts")["conclusion"]
    assert conclusion["reason"] == "abort" and "did not abort, on gpu2" in conclusion["summary"]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("four-hosts")
    with tarfile.open(PLACING / "four-hosts.tar.xz") as archive:
        archive.extractall(directory)
    return lambda folder, job: analyze("--job", job, *sorted((directory / folder).glob("*.facts")))


@pytest.mark.parametrize("folder, job, expected", [
    ("control-2-hosts", 4726, (*KILLED, ["n4"], [])),
    ("sigkill", 4723, (*KILLED, ["n2"], [])),
    ("power-back", 4718, ("rdma_fault", ["retry_exceeded"], ["n3"], ["n3"])),
    ("cut", 4717, ("rdma_fault", ["port_down"], ["n4"], ["n4"])),
    ("gid", 4720, ("rdma_fault", ["bad_gid"], ["n2"], [])),
    ("trap-term", 4722, ("no_rdma_fault", [], [], [])),  # cancelled, and the ranks exit with 1
    ("cancel-after-cut3", 4713, ("no_rdma_fault", ["port_down", "lossy"], [], [])),  # the job had survived both
    ("blackhole", 4724, ("rdma_fault", ["retry_exceeded"], [], [])),  # of n3, which these facts do not show
    ("loss5", 4713, ("rdma_fault", ["lossy"], [], [])),
])
def test_what_the_last_release_stored_on_four_hosts(stored, folder, job, expected):
    report = stored(folder, job)
    assert told(report) == expected
    assert folder != "loss5" or "to n3" in report["conclusion"]["summary"]
    assert "4723" not in str(report["conclusion"]) or folder == "sigkill"
