"""What one host stored and printed under the last release opens whole, and its JSON keeps each member."""
import json
import re
import shutil
import subprocess
import tarfile
import time
from pathlib import Path

import pytest

from reports import analyze
from support import DATA, cmwatch

INPUTS = {"facts": "state/run/facts.jsonl", "traces": "state/traces", "bundle": "bundle.tar.gz",
          "incident": "state/incidents/20270102T185144.274Z", "log": "printed/agent.log",
          "facts-v1": DATA / "facts-v1.jsonl",
          **{name: DATA / f"recordings/{name}.tar.xz"
             for name in ("bad-paths", "link-down", "path-cut", "rank-killed")}}
# The inputs whose verdict was wrong, each with the reason. Their own tests hold the right one.
CORRECTED = {"incident": "its link had been down for under 10 s and had broken nothing, which drains no host",
             "log": "its two faults were skipped as broken JSON"}
# Objects whose keys are data.
MAPS = {"owners", "effects", "qps"}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    with tarfile.open(DATA / "golden/host.tar.xz") as archive:
        archive.extractall(directory)
    return directory


def missing(released, now, path=""):
    """The members that are gone, or have another type. A list's items are each compared with today's first."""
    if released is None or now is None:
        return
    if isinstance(released, dict) and isinstance(now, dict):
        for key in released if path.rpartition("/")[2] not in MAPS else ():
            yield from missing(released[key], now[key], f"{path}/{key}") if key in now else [f"{path}/{key}"]
    elif isinstance(released, list) and isinstance(now, list):
        for pair in zip(released[:1], now):
            yield from missing(*pair, path)
    elif type(released) is not type(now) and {type(released), type(now)} != {int, float}:
        yield path


def verdicts(report):
    conclusion = report["conclusion"]
    return (conclusion["outcome"], conclusion["drain"], [each["host"] for each in conclusion["culprits"]],
            sorted((each["cause"], each["blame"], each["host"] or "", each["peer"] or "") for each in report["faults"]))


@pytest.mark.parametrize("name", INPUTS)
def test_a_stored_input_gives_the_same_counts_and_verdicts(host, name):
    released = json.loads((host / f"analyzed/{name}.json").read_text())
    report = analyze(INPUTS[name], cwd=host)
    assert list(missing(released, report)) == []
    for member in "totals", "losses", "not_understood":
        assert {key: report[member][key] for key in released[member]} == released[member]
    assert len(report["warnings"]) <= len(released["warnings"]), report["warnings"]
    assert (verdicts(report) == verdicts(released)) != (name in CORRECTED), (verdicts(report), verdicts(released))


@pytest.fixture
def upgraded(host, start_agent, tmp_path):
    """(today's agent on that host's state, the facts that it found there). The state is made ten minutes old."""
    shutil.copytree(host / "state/run", run := tmp_path / "state/run")
    facts = [json.loads(line) for line in (run / "facts.jsonl").read_text().splitlines()]
    later = time.time_ns() - 600 * 10**9 - facts[0]["time"]
    for fact in facts:
        fact |= {key: fact[key] + later for key in fact.keys() & {"time", "clock_offset", "begin", "known", "last"}}
    (run / "facts.jsonl").write_text("".join(json.dumps(fact, separators=(",", ":")) + "\n" for fact in facts))
    for file in run.glob("checkpoint-*"):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        file.write_text(file.read_text().replace(facts[0]["boot_id"], boot))
    subprocess.run(["chown", "-R", "nobody", run], check=True)
    return start_agent(config={"user": "nobody", "facts": {"open": True}}), facts[1:]


def test_an_upgraded_agent_keeps_the_facts_and_the_ports_history(upgraded):
    agent, stored = upgraded

    def essence(facts):
        members = "kind", "device", "port", "peer", "service", "pid", "process", "workload", "status", "words"
        return {tuple(map(fact.get, members)) for fact in facts if "pid" in fact or "words" in fact}

    assert essence(stored) - essence(map(json.loads, agent.get("/facts").splitlines())) == set()
    assert not re.search("damaged|later release|left out|are lost", agent.log()), agent.log()
    agent.stop()
    recorded = subprocess.run(["babeltrace2", agent.state / "traces"], capture_output=True, text=True).stdout
    assert re.search(r"port_known.*rxe0.*is_needed=1 .*best_rate=10000\b", recorded), recorded


def test_an_upgraded_agent_prints_each_member(host, upgraded):
    agent, _ = upgraded
    commands = {name: [name, "--state-dir", agent.state] for name in ("status", "connections", "check", "doctor")}
    for name, command in (commands | {"explain": ["explain", "--agents", agent.url]}).items():
        printed = json.loads(cmwatch(*command, "--format", "json", status=None).stdout)
        assert list(missing(json.loads((host / f"printed/{name}.json").read_text()), printed)) == [], name
