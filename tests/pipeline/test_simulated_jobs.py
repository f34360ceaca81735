"""The judge on simulated fleets whose culprit is known. tests/fleet/score runs 1,000 of them."""
import random

import pytest
from fleet.agents import Agent
from fleet.job import KINDS, ONSET, make_job
from fleet.scoring import Scorer, score, write_inputs
from fleet.sites import host_name
from reports import analyze
from support import CMWATCH, cmwatch

MOST_HOSTS = 48


def verdicts(report):
    members = "cause", "certainty", "device", "culprits", "summary"
    return [[fault[member] for member in members] for fault in report["faults"]]


def test_97_in_100_are_located_and_no_healthy_host_is_accused():
    scores = {seed: score(CMWATCH, seed, MOST_HOSTS) for seed in range(8 * len(KINDS))}
    assert [seed for seed, each in scores.items() if each["events"].accused or each["logs"].accused] == []
    missed = [seed for seed, each in scores.items() if not each["events"].located]
    assert len(missed) <= 0.03 * len(scores), missed


@pytest.mark.parametrize("seed, source", [
    pytest.param(1186, "events", id="a failure between two ports is either's"),
    pytest.param(1261, "events", id="a port that lost one peer more than the others"),
    pytest.param(784, "events", id="a ring that absent agents cut into parts"),
    pytest.param(886, "events", id="a host behind a firewall, lost on one rail"),
    pytest.param(1418, "events", id="a dead host's address on another fabric"),
    pytest.param(2436, "events", id="hosts without agents on a dead rail"),
    pytest.param(2804, "logs", id="hosts that lost each other, by their addresses"),
    pytest.param(1560, "logs", id="a launcher's clock that is a little slow"),
    pytest.param(1615, "logs", id="ranks that exit with 1 when they are cancelled"),
    pytest.param(669, "logs", id="a failure that a spine left over"),
    pytest.param(773, "logs", id="a single line")])
def test_weak_evidence_accuses_no_healthy_host(seed, source):
    assert score(CMWATCH, seed, 64)[source].accused == set()


def test_ranks_that_abort_before_their_counter_is_read_do_not_explain_their_own_failures():
    assert score(CMWATCH, 632, 64)["events"].located


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_the_order_of_the_inputs_and_idle_hosts_change_no_verdict(seed, tmp_path):
    job = make_job(seed, 16)
    write_inputs(job, seed, tmp_path)
    hosts = sorted((tmp_path / "recordings").iterdir())
    expected = verdicts(analyze(*hosts))
    random.Random(seed).shuffle(hosts)
    assert verdicts(analyze(*hosts)) == expected

    idle = make_job(KINDS.index("nothing"), fewest_hosts=40)
    for host in range(job.site.hosts + 2, 40):
        Agent(idle, host).save(ONSET + 2000, tmp_path / "idle" / host_name(host))
    assert verdicts(analyze(tmp_path / "idle", *hosts)) == expected


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_the_jobs_own_log_spoils_no_verdict(seed, tmp_path):
    job = make_job(seed, 16)
    inputs = write_inputs(job, seed, tmp_path)
    alone, both = (Scorer(job).score(analyze(*inputs["events"], *log)) for log in ([], inputs["logs"]))
    assert both.located >= alone.located and not both.accused


def test_the_conclusion_of_512_hosts_takes_five_lines(tmp_path):
    job = make_job(KINDS.index("link"), fewest_hosts=512)
    conclusion = cmwatch("analyze", *write_inputs(job, 1, tmp_path)["events"]).stdout.split("\n\n")[0]
    assert len(conclusion.splitlines()) == 5 and host_name(*job.planted[0].hosts) in conclusion
