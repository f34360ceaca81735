"""A drain and an all-clear each need proof. Each input here falls short of it, beside one that has it."""
import contextlib
import json
import random
import time

import pytest
from monitoring import free_port
from reports import analyze
from stand_ins import agents_with_facts, facts_page, loopback_address
from support import DATA, cmwatch, wait_for

ACTING = DATA / "acting"
SECOND = 10**9
HOUR = 3600 * SECOND


def lines_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def page_of(facts):
    return "".join(json.dumps({"cmwatch_facts": 1, **fact}) + "\n" for fact in facts)


def conclude(facts, *flags):
    return analyze(*flags, "-", input=page_of(facts))["conclusion"]


@pytest.mark.parametrize("name, flags, outcome, faults, words", [
    ("two-jobs-end-together", ["--job", "10"], "unknown", [], "whose it was is not known"),
    ("sluid", ["--job", "4711"], "unknown", [], "was not seen"),
    ("firewall-rejects", [], "unknown", [("retry_exceeded", "suspected")], "gpu2 did not answer"),
    ("firewall-and-storage", [], "unknown", [("retry_exceeded", "observed")], "10.0.0.99"),
    ("reboot-next-day", [], "unknown", [("retry_exceeded", "suspected")], "10.0.0.2"),  # b's agent was briefly away
    ("leaf-reboot", [], "rdma_fault", [("switch", "observed")], "went down together"),
    ("user-bug-drains", [], "rdma_fault", [("qp_failures", "suspected")], "suspicion"),  # its device carries data
    ("registration-retried", [], "application", [("gpu_memory", "suspected")], "on gpu2 was killed by SIGSEGV"),
])
def test_none_of_these_drains_or_is_cleared(name, flags, outcome, faults, words):
    report = analyze(*flags, ACTING / f"{name}.facts")
    conclusion = report["conclusion"]
    assert (conclusion["outcome"], conclusion["drain"]) == (outcome, [])
    assert [(fault["cause"], fault["certainty"]) for fault in report["faults"]] == faults
    assert words in conclusion["summary"] and "went down, and" not in conclusion["summary"]


def test_a_host_that_does_not_answer_is_drained_once_its_scheduler_has_lost_it_too():
    facts = lines_of(ACTING / "firewall-rejects.facts") + [{"host": "gpu2", "kind": "lost_by_scheduler"}]
    facts = [fact for fact in facts if (fact["host"], fact["kind"]) != ("gpu2", "header")]
    assert conclude(facts)["drain"] == ["gpu2"]


def test_an_earlier_jobs_outage_is_no_part_of_a_hosts_loss():
    facts = lines_of(ACTING / "firewall-rejects.facts") + [{"host": "gpu2", "kind": "lost_by_scheduler"}]
    facts = [fact for fact in facts if (fact["host"], fact["kind"]) != ("gpu2", "header")]
    failure = next(fact for fact in facts if fact["kind"] == "retries_exceeded")
    facts.append(failure | {"pid": 99, "workload": "slurm:4710", **at(failure["known"] - 90 * SECOND)})
    (fault,) = analyze("--job", "4711", "-", input=page_of(facts))["faults"]
    assert list(fault["owners"]) == ["python[101] slurm:4711"]


@pytest.mark.parametrize("lead", [SECOND // 2, 4 * SECOND])
def test_a_failure_that_was_over_before_a_link_went_down_stays_a_fault_of_its_own(lead):
    down, peer = NOW - 100 * SECOND, "192.0.2.77"
    facts = host("a", NOW, {"kind": "no_neighbour", "peer": peer, "order": 1, **at(down - lead)},
                 {"kind": "answered", "peer": peer, "order": 2, **at(down - lead // 2)},
                 {"kind": "has_address", "device": "mlx5_0", "source": peer, **at(down - lead // 2)},
                 {"kind": "link_down", "device": "mlx5_0", "port": 1, "open": True, **at(down)})
    assert [fault["cause"] for fault in analyze("-", input=page_of(facts))["faults"]] == ["port_down", "no_neighbour"]


def test_a_guessed_address_drains_nobody_whatever_the_scheduler_says():
    facts = lines_of(ACTING / "firewall-and-storage.facts") + [{"host": "b", "kind": "lost_by_scheduler"}]
    assert conclude(facts)["drain"] == []


def at(begin, last=None):
    return {"begin": begin, "known": begin, "last": begin if last is None else last}


def host(name, now, *more, watched=2 * HOUR, ran=HOUR):
    """It has watched a rank of job 7 connect and exit well."""
    rank = {"pid": 70, "process": "train", "workload": "slurm:7", "uid": 1000}
    return [{"host": name, **fact} for fact in [
        {"kind": "header", "time": now, "boot_id": name, "clock_offset": 0},
        {"kind": "watched", "status": 3, "value": 1, **at(now - watched, now)},
        {"kind": "connected_with", "device": "mlx5_0", "value": 4096, **rank, **at(now - ran)},
        {"kind": "process_ended", **rank, **at(now - 60 * SECOND)}, *more]]


NOW = 1_800_000_000 * SECOND


@pytest.mark.parametrize("facts, words", [
    (host("a", NOW), None),
    (host("a", NOW, watched=72 * HOUR), None),
    (host("a", NOW, {"kind": "unwatched", "uid": 2000, **at(NOW - HOUR, NOW)}), None),  # another user's flood
    (host("a", NOW, {"kind": "unwatched", "uid": 1000, "words": "dropped facts", **at(NOW - HOUR, NOW)}), "a dropped"),
    (host("a", NOW, watched=72 * HOUR, ran=30 * HOUR), "a keeps its facts for only 24 hours"),
    (host("a", NOW, {"kind": "cable_melted", **at(NOW - HOUR // 2)}), "a has facts of a kind"),
], ids=["watched", "for days", "others evicted", "evicted", "aged", "unknown kind"])
def test_what_was_dropped_or_not_understood_was_not_watched(facts, words):
    conclusion = conclude(facts, "--job", "7")
    assert (conclusion["outcome"], conclusion["blind"]) == (("unknown", ["a"]) if words else ("no_rdma_fault", []))
    assert (words or "No RDMA fault") in conclusion["summary"]


def link(seconds, is_open, **more):
    down = NOW - seconds * SECOND if is_open else NOW - 600 * SECOND
    return {"kind": "link_down", "device": "mlx5_0", "port": 1, "open": is_open, **more,
            **at(down, down + (0 if is_open else seconds * SECOND))}


BROKE = {"kind": "retries_exceeded", "grade": "counted", "device": "mlx5_0", "finding": "qp_failed", **at(NOW - SECOND)}


@pytest.mark.parametrize("more, drains", [
    ([link(60, True)], True), ([link(5, True)], False), ([link(5, True), BROKE], True), ([link(60, False)], False),
    ([link(60, True, is_unused=True)], False)], ids=["lasts", "brief", "broke a QP", "over", "unused"])
def test_a_link_drains_while_it_matters(more, drains):
    assert conclude(host("a", NOW, *more))["drain"] == ["a"] * drains


def lose_a_span(facts, name, begin, last):
    """As an agent does that drops facts: they are gone, and it says so."""
    kept = [fact for fact in facts if fact["host"] != name or fact["kind"] in ("header", "has_address") or
            not begin <= fact.get("begin", 0) <= last]
    return kept + [{"host": name, "kind": "unwatched", **at(begin, last)}]


def lose_an_answer(facts, name):
    return [fact for fact in facts if fact["host"] != name] + [{"host": name, "kind": "agent_absent", "status": 1}]


@pytest.mark.parametrize("path", sorted([*ACTING.glob("*.facts"), *(DATA / "placing").glob("*.facts")]),
                         ids=lambda path: path.stem)
def test_losing_an_answer_or_a_span_of_time_adds_no_drain_and_no_all_clear(path):
    facts, dice = lines_of(path), random.Random(path.name)
    whole = conclude(facts)
    hosts = sorted({fact["host"] for fact in facts})
    times = sorted({fact[key] for fact in facts for key in ("begin", "last") if key in fact})
    lesser = [lose_an_answer(facts, name) for name in hosts]
    lesser += [lose_a_span(facts, dice.choice(hosts), *sorted(dice.choices(times, k=2))) for _ in range(12)]
    for part in lesser:
        conclusion = conclude(part)
        assert set(conclusion["drain"]) <= set(whole["drain"]), page_of(part)
        assert conclusion["outcome"] != "no_rdma_fault" or whole["outcome"] == "no_rdma_fault", page_of(part)


def with_dead_link(page, name):
    now = time.time_ns()
    down = {"host": name, "kind": "link_down", "device": "mlx5_0", "open": True, **at(now - 90 * SECOND)}
    return page + page_of([down]).encode()


def explain(agents):
    return json.loads(cmwatch("explain", "--format", "json", "--agents", agents).stdout)


def test_a_host_that_only_a_failure_pointed_at_is_not_drained():
    pages = {0: facts_page(0, 1, [7], lost=7), 7: with_dead_link(facts_page(7, 1, [0]), "gpu-007")}
    with agents_with_facts(pages, port := free_port()):
        pointed, named = explain(f"{loopback_address(0)}:{port}"), explain(f"127.1.0.[1,8]:{port}")
    assert (pointed["conclusion"]["drain"], named["conclusion"]["drain"]) == ([], ["gpu-007"])
    assert "gpu-007 is not named for draining" in str(pointed["warnings"])


@contextlib.contextmanager
def prometheus_naming(name, port):
    """One answer serves for its queries and for its targets."""
    labels = {"job": "cmwatch", "instance": name}
    data = {"result": [{"metric": labels}],
            "activeTargets": [{"labels": labels, "scrapeUrl": f"http://{loopback_address(2)}:{port}/metrics"}]}
    with agents_with_facts({9: json.dumps({"status": "success", "data": data}).encode()}, port):
        yield f"http://{loopback_address(9)}:{port}"


@pytest.mark.parametrize("own_name, drained", [("gpu-002.cluster", ["gpu-002"]), ("gpu-007", [])])
def test_a_host_that_answers_under_another_name_is_not_drained(own_name, drained):
    page = with_dead_link(facts_page(2, 1, []), "gpu-002").replace(b"gpu-002", own_name.encode())
    with agents_with_facts({2: page}, port := free_port()), prometheus_naming("gpu-002", port) as url:
        report = json.loads(cmwatch("explain", "--format", "json", "--prometheus", url).stdout)
    assert report["conclusion"]["drain"] == drained
    assert ("gpu-002 answered as gpu-007" in str(report["warnings"])) == (not drained)


def test_an_agents_clock_is_corrected_by_its_answer():
    def shifted(page):
        facts = [json.loads(line) for line in page.splitlines()]
        return page_of({key: value + 2 * HOUR if key in ("begin", "known", "last", "time") else value
                        for key, value in fact.items()} for fact in facts).encode()

    killed = {"host": "gpu-001", "kind": "process_ended", "status": 9, "pid": 5, "workload": "slurm:4711",
              **at(time.time_ns() - 90 * SECOND)}
    pages = {0: facts_page(0, 1, [1], lost=1), 1: shifted(facts_page(1, 1, [0]) + page_of([killed]).encode())}
    with agents_with_facts(pages, port := free_port()):
        report = explain(f"127.1.0.[1-2]:{port}")
    assert [fault["cause"] for fault in report["faults"]] == ["process_ended"]
    assert ["ahead of this host" in warning for warning in report["warnings"]] == [True]


def test_a_damaged_store_clears_nothing_of_its_time(agent):
    agent.stop()
    store = agent.state / "run/facts.jsonl"
    store.write_text(store.read_text() + '{"cmwatch_facts":1,"host":"a","kind":"retries_exc\n')
    page = cmwatch("facts", "--state-dir", agent.start().state).stdout
    assert "damaged file" in page and analyze("-", input=page)["conclusion"]["outcome"] == "unknown"


@pytest.mark.parametrize("content", [b"", b"\0" * 32])
def test_a_damaged_history_is_a_warning_and_accept_forgets_the_port(agent, content):
    agent.stop()
    history = agent.state / "run/ports/mlx5_3.1"
    history.write_bytes(content)
    agent.start()
    wait_for(lambda: "mlx5_3.1 is damaged" in agent.log())
    assert "no port mlx5_4" in cmwatch("accept", "--state-dir", agent.state, "mlx5_4", status=2).stderr
    assert "mlx5_3/1" in cmwatch("accept", "--state-dir", agent.state, "mlx5_3").stdout
    wait_for(lambda: not list(history.parent.iterdir()))


def test_past_the_limit_of_facts_the_last_hosts_failure_is_kept(tmp_path):
    context = page_of([{"host": "a", "kind": "connected_with", **at(NOW)}]) * 1_000_001
    (tmp_path / "many.facts").write_text(context + page_of(host("z", NOW, link(60, True))))
    report = analyze(tmp_path / "many.facts")
    assert (report["conclusion"]["drain"], ["failures last" in each for each in report["warnings"]]) == (["z"], [True])


@pytest.mark.parametrize("steady, drained", [(280, ["a"]), (320, [])])
def test_a_link_that_flapped_drains_its_host_until_it_has_stayed_up_for_five_minutes(steady, drained):
    downs = [NOW - (steady + before) * SECOND for before in (60, 30, 1)]
    flaps = [{"kind": "link_down", "device": "mlx5_0", "port": 1, **at(down, down + SECOND)} for down in downs]
    assert conclude(host("a", NOW, *flaps))["drain"] == drained
