"""The judge on simulated fleets whose culprit is known. tests/fleet/score runs 1,000 of them."""
import random
import shutil

import pytest
from fleet.job import KINDS, make_job
from fleet.outputs import host_name, write_log, write_recordings
from fleet.scoring import score, score_report
from reports import analyze
from support import CMWATCH, cmwatch

MOST_HOSTS = 48


def verdicts(report):
    members = "cause", "certainty", "device", "culprits", "summary"
    return [[fault[member] for member in members] for fault in report["faults"]]


def test_97_in_100_are_located_and_no_healthy_host_is_accused():
    scores = {seed: score(CMWATCH, seed, MOST_HOSTS) for seed in range(10 * len(KINDS))}
    assert [seed for seed, each in scores.items() if each["events"].accused or each["logs"].accused] == []
    missed = [seed for seed, each in scores.items() if not each["events"].located]
    assert len(missed) <= 0.03 * len(scores), missed


@pytest.mark.parametrize("seed", range(len(KINDS)), ids=KINDS)
def test_order_filters_bystanders_and_the_jobs_own_log_change_no_verdict(seed, tmp_path):
    job = make_job(seed, 16)
    write_recordings(job, seed, tmp_path / "job")
    hosts = sorted((tmp_path / "job").iterdir())
    expected = verdicts(analyze(*hosts))
    random.Random(seed).shuffle(hosts)
    assert verdicts(analyze(*hosts)) == verdicts(analyze("--job", "4711", *hosts)) == expected

    idle = make_job(KINDS.index("nothing"), 2)
    idle.hosts = 40
    write_recordings(idle, 0, tmp_path / "idle")
    for host in range(job.hosts + 2):
        shutil.rmtree(tmp_path / "idle" / host_name(host), ignore_errors=True)
    assert verdicts(analyze(tmp_path / "idle", *hosts)) == expected

    write_log(job, seed, tmp_path / "job/slurm-4711.out")
    both = analyze(tmp_path / "job")
    assert score_report(job, both).located and len(both["faults"]) == len(expected)


def test_the_conclusion_of_512_hosts_takes_five_lines(tmp_path):
    job = make_job(0)
    job.hosts = 512
    write_recordings(job, 1, tmp_path)
    conclusion = cmwatch("analyze", tmp_path).stdout.split("\n\n")[0]
    assert len(conclusion.splitlines()) == 5 and host_name(*job.dead) in conclusion
