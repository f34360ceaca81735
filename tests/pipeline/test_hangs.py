"""Verdicts on running jobs, from the pages that four live agents gave, and /progress on a real agent."""
import json
import tarfile
import urllib.error

import pytest
from four_hosts.hangs import EXPECTED, VICTIM, check
from reports import analyze, save
from support import DATA, cmwatch


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("hangs")
    with tarfile.open(DATA / "hangs/pages.tar.xz") as archive:
        archive.extractall(directory)
    return directory


def replay(runs, name, directory, change=lambda fact: fact):
    """`change` may give None, to leave a fact out. Returns the report and the victim's pid."""
    truth = json.loads((runs / name / "truth.json").read_text())
    facts = (change(json.loads(line)) for page in sorted((runs / name).glob("*.facts")) for line in page.open())
    page = save(directory, "".join(json.dumps(fact) + "\n" for fact in facts if fact))
    return analyze("--job", truth["job"], page), truth["pid"]


def with_samples(hosts=None, **members):
    def change(fact):
        if "progress" in fact and fact["host"] in (hosts or [fact["host"]]):
            fact["progress"] |= members
        return fact
    return change


@pytest.mark.parametrize("name", EXPECTED)
def test_each_recorded_job_gets_its_verdict(runs, name, tmp_path):
    check(name, *replay(runs, name, tmp_path))


@pytest.mark.parametrize("name", sorted(EXPECTED.keys() - {"throttled"}))
@pytest.mark.parametrize("missing", ["n2", VICTIM])
def test_without_one_host_no_other_is_blamed_and_rdma_is_not_cleared(runs, name, missing, tmp_path):
    absent = {"cmwatch_facts": 1, "kind": "agent_absent", "host": missing}
    report, _ = replay(runs, name, tmp_path, lambda fact: absent if fact["host"] == missing else fact)
    assert {each["host"] for fault in report["faults"] for each in fault["culprits"]} <= {VICTIM}
    assert report["conclusion"]["outcome"] != "no_rdma_fault" and "Nothing is in flight" not in str(report)


@pytest.mark.parametrize("name", ["blocked", "no-receives", "black-hole-ring"])
def test_a_wait_of_less_than_15_s_is_no_stall(runs, name, tmp_path):
    report, _ = replay(runs, name, tmp_path, with_samples(["n1"], silent_for=14 * 10**9, idle_for=14 * 10**9))
    assert report["conclusion"]["progress"] == "unknown"
    assert not {"rank_stalled", "data_stuck"} & {fault["cause"] for fault in report["faults"]}


def test_a_job_that_moves_without_its_stopped_rank_is_not_stalled(runs, tmp_path):
    check("healthy", *replay(runs, "stopped", tmp_path, with_samples(["n1"], traffic="data")))


def test_no_rank_is_named_if_all_are_stopped(runs, tmp_path):
    report, _ = replay(runs, "pause", tmp_path, with_samples(state="stopped"))
    assert report["faults"] == [] and "4 stopped" in str(report["notes"])


def test_the_limit_that_a_throttled_link_is_not_named_where_all_send_to_all(runs, tmp_path):
    """Every host then times out, and every host gets duplicates."""
    report, _ = replay(runs, "throttled-all", tmp_path)
    assert [(each["cause"], each["culprits"]) for each in report["faults"]] == [("lossy", [])]


def test_pauses_hold_data_up_as_timeouts_do(runs, tmp_path):
    report, _ = replay(runs, "black-hole-ring", tmp_path, with_samples(times_out=False, is_paused=True))
    assert [fault["cause"] for fault in report["faults"]] == ["data_stuck"] and "PFC pauses the link" in str(report)


def test_data_that_waits_for_no_known_reason_clears_nothing(runs, tmp_path):
    report, _ = replay(runs, "no-receives", tmp_path, with_samples(sends_rnr=False, gets_rnr=False))
    assert (report["faults"], report["conclusion"]["outcome"]) == ([], "unknown")


def test_another_jobs_timeouts_are_not_ours(runs, tmp_path):
    report, _ = replay(runs, "pause", tmp_path, with_samples(["n2"], times_out=True, shares_device=True))
    assert (report["faults"], report["conclusion"]["outcome"]) == ([], "unknown")
    report, _ = replay(runs, "pause", tmp_path, with_samples(["n2"], times_out=True))
    assert [(each["cause"], each["certainty"], each["culprits"]) for each in report["faults"]] == [
        ("data_stuck", "suspected", [])]


def test_qps_that_cannot_be_read_are_told_of(runs, tmp_path):
    hidden = with_samples(traffic="unknown", unread_qps=3, send_psns=[], receive_psns=[], silent_for=0, idle_for=0)
    report, _ = replay(runs, "pause", tmp_path, hidden)
    assert report["conclusion"]["progress"] == "unknown" and "DEVX" in str(report["notes"])
    report, pid = replay(runs, "stopped", tmp_path, hidden)
    assert [(each["certainty"], each["culprits"][0]["pid"]) for each in report["faults"]] == [("suspected", pid)]


def status_of(agent, path):
    with pytest.raises(urllib.error.HTTPError) as refusal:
        agent.get(path)
    return refusal.value.code


def test_the_route_is_guarded_as_facts_are(agent):
    assert status_of(agent, "/progress?job=4711") == status_of(agent, "/facts") == 403


def test_a_job_without_qps_has_no_samples_and_its_progress_is_unknown(start_agent):
    agent = start_agent(config={"facts": {"open": True}})
    assert status_of(agent, "/progress") == 400
    assert "progress_sampled" not in agent.get("/progress?job=4711")
    report = json.loads(cmwatch("explain", "--format", "json", "--agents", agent.url, "--job", "a b&c").stdout)
    assert report["conclusion"]["progress"] == "unknown"
