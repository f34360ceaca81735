"""Live, under real Slurm: `explain` names the rank that was killed. The other faults are replayed from recordings."""
import json
import time

import pytest

from four_hosts.faults import SETTLED
from four_hosts.scoring import score_report


@pytest.mark.parametrize("shape, on_error",
                         [("all", "abort"), ("ring", "wait")])
def test_a_killed_rank_is_the_culprit_and_nothing_else_is(cluster, shape, on_error):
    job, victim = cluster.submit(shape=shape, on_error=on_error).await_running(), cluster.hosts[3]
    victim.run("kill", "-KILL", job.pid_on(victim))
    job.srun.wait_for_output("lost rank 2")
    time.sleep(SETTLED)  # a later failure must not spoil the verdict
    job.cancel()
    number, _ = job.record()

    explain = "cmwatch", "explain", "--job", number
    report = json.loads(cluster.controller.run("sh", "-c", '"$@" 2>/dev/null', "sh", *explain, "--format", "json"))
    result = score_report([{"what": "process", "host": victim.name, "pid": job.pid_on(victim)}], report)
    assert (result.misses, result.accused) == ([], set()), cluster.controller.run(*explain)
    assert report["faults"] and report["conclusion"]["hosts_seen"] == 4 and "SIGKILL" in report["conclusion"]["summary"]
