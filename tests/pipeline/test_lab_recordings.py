"""The judge on what four live agents recorded of jobs with a planted fault. `tests/lab/score --show` shows each."""
import json
import tarfile

import pytest
from four_hosts.scoring import RECORDED, score, unpack
from reports import analyze
from support import CMWATCH


def recorded_runs():
    for archive in sorted(RECORDED.glob("*.tar.xz")):
        with tarfile.open(archive) as members:
            yield from (name.partition("/")[0] for name in members.getnames() if name.endswith("/truth.json"))


RUNS = list(recorded_runs())


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {run.name: run for run in unpack(tmp_path_factory.mktemp("runs"))}


@pytest.mark.parametrize("with_log", [False, True], ids=["agents", "agents and srun"])
@pytest.mark.parametrize("name", RUNS)
def test_the_planted_culprit_comes_first_and_alone(runs, name, with_log):
    result = score(CMWATCH, runs[name], with_log)
    assert (result.misses, result.accused) == ([], set())


@pytest.mark.parametrize("name", RUNS)
def test_a_host_counts_a_failed_qp_if_its_rank_got_that_completion(runs, name):
    """A rank that aborts tells of its first failure alone, so the numbers may differ."""
    run = runs[name]
    logs = "".join(log.read_text() for log in run.glob("slurm-*.out"))
    findings = analyze(*run.glob("n?"))["findings"]
    counted = {each["host"] for each in findings if (each["kind"], each["cause"]) == ("qp_failed", "retry_exceeded")}
    told = {f"n{rank + 1}" for rank in range(4) if f"rank {rank} lost rank" in logs}
    assert told - set(json.loads((run / "truth.json").read_text())["lost_hosts"]) <= counted
    assert told or not counted
