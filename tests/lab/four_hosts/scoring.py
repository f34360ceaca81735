"""Replays a recorded run, and says how the verdict differs from what was planted."""
import json
import re
import subprocess
import tarfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

RECORDED = Path(__file__).resolve().parents[2] / "data/four-hosts"
HOSTS = {f"n{number}": f"192.0.2.{number}" for number in range(1, 5)}
OUTCOMES = {"process": "application", "nothing": "no_rdma_fault"}  # the others are rdma_fault
Json = dict[str, Any]


@dataclass
class Score:
    misses: list[str]  # empty if the planted culprit comes first, and alone
    accused: set[str]  # healthy hosts that are named as culprits, even if only suspected, or are to be drained


def unpack(directory: Path) -> list[Path]:
    """Returns the runs."""
    for archive in RECORDED.glob("*.tar.xz"):
        with tarfile.open(archive) as members:
            members.extractall(directory)
    return sorted(directory.iterdir())


def analyze(program: str, *arguments: str | Path) -> Any:
    return json.loads(subprocess.run([program, "analyze", "--format", "json", *arguments], check=True,
                                     capture_output=True).stdout)


def inputs_of(run: Path, job: Json, with_log: bool) -> list[str | Path]:
    """What `explain --job` would have. Of a host that is off, that is that it does not answer, and Slurm lost it."""
    recordings = [run / host for host in HOSTS if (run / host).exists()]
    off = [host for host in HOSTS if run / host not in recordings]
    facts: list[Json] = [{"kind": "agent_absent", "host": host, "status": 1} for host in off]
    facts += [{"kind": "lost_by_scheduler", "host": host} for host in off if job["state"] == "NODE_FAIL"]
    stamps = re.findall(r"CANCELLED AT (\S+)", (run / f"slurm-{job['id']}.out").read_text())
    for stamp in stamps[:job["state"] == "CANCELLED"]:
        ended = int(datetime.fromisoformat(stamp + "Z").timestamp()) * 10**9
        facts.append({"kind": "process_ended", "host": "n1", "workload": f"slurm:{job['id']}", "ended_by": "launcher",
                      "reason": "cancelled", "begin": ended, "known": ended, "last": ended})
    (run / "asked.facts").write_text("".join(json.dumps({"cmwatch_facts": 1, **fact}) + "\n" for fact in facts))
    return ["--job", job["id"], *recordings, *[run / "asked.facts"] * bool(facts),
            *[run / f"slurm-{job['id']}.out"] * with_log]


def named(*verdicts: Json) -> set[str]:
    culprits = [culprit for verdict in verdicts for culprit in verdict["culprits"]]
    return {host for host, address in HOSTS.items() for each in culprits
            if each["host"] == host or each["address"] == address}


def is_located(planted: list[Json], report: Json) -> bool:
    faults, hosts, what = report["faults"][:len(planted)], {each["host"] for each in planted}, planted[0]["what"]
    if what == "process":  # its death is no fault unless a QP fails for it
        verdict = (faults or [report["conclusion"]])[0]
        return [(each["host"], each["pid"]) for each in verdict["culprits"]] == [(*hosts, planted[0]["pid"])]
    if what == "loss" and faults and not named(*faults):  # with one sender, that cannot be told from the path
        return bool("path" in faults[0]["blame"] and f"to {planted[0]['host']}" in faults[0]["summary"])
    if what == "port" and len(planted) > 1:  # links that drop together are one fault, which names them
        return [fault["cause"] for fault in faults] == ["switch"] and all(h in faults[0]["summary"] for h in hosts)
    causes = {"port": {"port_down"}, "gid": {"bad_gid"}}.get(what)
    return named(*faults) == hosts and all(
        fault["cause"] in causes if causes else "application" not in fault["blame"] for fault in faults)


def score_report(planted: list[Json], report: Json, returned: bool = False) -> Score:
    conclusion, faults = report["conclusion"], report["faults"]
    what, unwell = planted[0]["what"] if planted else "nothing", {each["host"] for each in planted}
    drained, misses = set(conclusion["drain"]), []
    if planted and not is_located(planted, report):
        misses.append(f"the first verdict is not the {what} of {' and '.join(sorted(unwell))}")
    if len(faults) > len(planted):
        misses.append(f"{len(faults)} faults: {', '.join(fault['cause'] for fault in faults)}")
    if conclusion["outcome"] != OUTCOMES.get(what, "rdma_fault"):
        misses.append(f"the outcome is {conclusion['outcome']}")
    if (returned or what == "port") and not drained >= unwell:
        misses.append("the culprit is not drained")
    may_drain = set() if what in ("process", "gid") else unwell
    return Score(misses, named(conclusion, *faults) - unwell | drained - may_drain)


def convicts_itself(program: str, recording: Path) -> bool:
    """That agent, on its own, would alert about its device."""
    return any(fault["blame"] == "local_device" for fault in analyze(program, recording)["faults"])


def score(program: str, run: Path, with_log: bool = False) -> Score:
    jobs = json.loads((run / "truth.json").read_text())["jobs"]
    scores = [score_report(job["planted"], analyze(program, *inputs_of(run, job, with_log)),
                           run.name.startswith("host-returns")) for job in jobs]
    healthy = HOSTS.keys() - {each["host"] for job in jobs for each in job["planted"]}
    return Score([miss for each in scores for miss in each.misses],
                 {host for host in healthy if not with_log and convicts_itself(program, run / host)}.union(
                     *(each.accused for each in scores)))
