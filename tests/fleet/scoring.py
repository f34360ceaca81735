"""Whether a report locates what was planted, and whether it accuses a healthy host."""
import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.job import Job, Planted, make_job
from fleet.outputs import address, host_name, write_log, write_recordings

Fault = dict[str, Any]
SOURCES = "events", "logs"


@dataclass
class Score:
    located: bool
    accused: set[int]  # healthy hosts that are named as observed culprits, are to be drained, or would page


def analyze(program: str, *inputs: str | Path) -> Any:
    return json.loads(subprocess.run([program, "analyze", "--format", "json", *inputs], check=True,
                                     capture_output=True).stdout)


def named_hosts(job: Job, fault: Fault) -> set[int]:
    names = {name for culprit in fault["culprits"] for name in (culprit["host"], culprit["address"])}
    return {host for host in range(job.hosts)
            if names & {host_name(host), address(host), *(address(host, rail) for rail in range(job.rails))}}


def locates(job: Job, fault: Fault, planted: Planted) -> bool:
    hosts, blame = named_hosts(job, fault), fault["blame"]
    if planted.what == "host":  # nobody has a QP to the middle of a rack in a ring
        return blame == "peer_or_path" and hosts == planted.hosts & {peer for _, _, peer in job.failures}
    if planted.what == "port":
        return (blame, hosts, fault["device"]) == ("local_device", planted.hosts, f"mlx5_{planted.rail}")
    if planted.what == "rail":
        return (fault["cause"], hosts, fault["device"]) == ("rail", set(), f"mlx5_{planted.rail}")
    if planted.what == "path":
        return blame == "path" and not hosts and all(host_name(host) in fault["summary"] for host in planted.hosts)
    return (fault["cause"], hosts) == ("process_ended", planted.hosts)


def score_report(job: Job, report: Any) -> Score:
    faults = report["faults"]
    first = faults[:len(job.planted)]
    found = [any(locates(job, fault, each) for fault in first) for each in job.planted]
    located = all(found) if found else not faults
    named = {host for fault in faults if fault["certainty"] == "observed" for host in named_hosts(job, fault)}
    unwell = {host for each in job.planted if each.what != "path" for host in each.hosts}
    drained = {host for host in range(job.hosts) if host_name(host) in report["conclusion"]["drain"]}
    return Score(located, named - unwell - {rank[0] for _, rank, _ in job.link_events} | drained - unwell)


def pages(program: str, job: Job, recordings: Path) -> set[int]:
    """Of the two healthy hosts that met the most failures, those whose agent, on its own, convicts its device."""
    unwell = {host for each in job.planted if each.what == "port" for host in each.hosts}
    unwell |= {rank[0] for _, rank, _ in job.link_events}
    counts = Counter(rank[0] for _, rank, _ in job.failures if rank[0] not in unwell)
    return {host for host, _ in counts.most_common(2) if (recordings / host_name(host)).exists()
            for fault in analyze(program, recordings / host_name(host))["faults"]
            if (fault["blame"], fault["certainty"]) == ("local_device", "observed")}


def score(program: str, seed: int, most_hosts: int = 1000) -> dict[str, Score]:
    job = make_job(seed, most_hosts)
    with tempfile.TemporaryDirectory() as name:
        recordings, log = Path(name, "recordings"), Path(name, "slurm-4711.out")
        write_recordings(job, seed, recordings)
        write_log(job, seed, log)
        scores = {source: score_report(job, analyze(program, path)) for source, path in zip(SOURCES, (recordings, log))}
        scores["events"].accused |= pages(program, job, recordings)
    return scores
