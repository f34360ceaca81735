"""Whether a report locates what was planted, and whether it accuses a healthy host."""
import json
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fleet.agents import BYSTANDER, write_recordings
from fleet.job import Job, Planted, make_job
from fleet.job_log import heard_link_events, write_log
from fleet.sites import JOB_ID, host_name, socket_address

Fault = dict[str, Any]
SOURCES = "events", "logs"


@dataclass
class Score:
    located: bool
    accused: set[int]  # healthy hosts that are named as culprits, even if only suspected, are drained, or would page


def analyze(program: str, *arguments: str | Path) -> Any:
    return json.loads(subprocess.run([program, "analyze", "--format", "json", *arguments], check=True,
                                     capture_output=True).stdout)


def culprits_of(verdict: Fault) -> list[Fault]:
    """But for a bystander that did crash, which a conclusion on all jobs rightly names where none has a fault."""
    return [each for each in verdict["culprits"] if each["pid"] != BYSTANDER or verdict.get("reason") != "crash"
            or "no RDMA fault" not in verdict["summary"]]


class Scorer:
    def __init__(self, job: Job, source: str = "events") -> None:
        self._job = job
        site = job.site
        self._hosts = {host_name(host): host for host in site.strangers}
        for host in range(site.hosts):
            names = host_name(host), socket_address(host), *(site.address(host, rail) for rail in range(site.rails))
            self._hosts |= dict.fromkeys(names, host)
        self._planted = job.planted
        if source == "logs" and job.kind == "later fault" and not heard_link_events(job):
            self._planted = job.planted[:1]  # no rank was left to tell of the second

    def named(self, verdict: Fault) -> set[int]:
        """A culprit that has no host's name is the job's host that has its address."""
        names = (culprit["host"] or (culprit["address"] or "").replace("LID ", "lid-")  # as UCX spells it
                 for culprit in culprits_of(verdict))
        return {self._hosts[name] for name in names if name in self._hosts}

    def _locates(self, fault: Fault, planted: Planted) -> bool:
        hosts, blame, cause = self.named(fault), fault["blame"], fault["cause"]
        if planted.what == "host":  # in a ring, nobody has a QP to the middle of a rack
            lost = planted.hosts & {peer for _, _, peer in self._job.failures}
            return bool(blame == "peer_or_path" and hosts and lost <= hosts <= planted.hosts)
        if planted.what == "port":
            device = self._job.site.device(min(planted.hosts), planted.rail or 0)
            return (blame, hosts, fault["device"]) == ("local_device", planted.hosts, device)
        if planted.what == "switch":
            return bool(cause == "switch" and hosts <= planted.hosts)
        if planted.what == "rail":
            return (cause, hosts) == ("rail", set())
        if planted.what == "process":
            return (cause, hosts) == ("process_ended", planted.hosts)
        return blame == "path" and not hosts and all(host_name(host) in fault["summary"] for host in planted.hosts)

    def _is_located(self, report: Any) -> bool:
        faults, conclusion = report["faults"], report["conclusion"]
        if not self._planted:
            return not faults and not culprits_of(conclusion)
        if self._job.kind == "dead rank" and not faults:  # the job was ended before a QP had failed
            return conclusion["outcome"] == "application" and self.named(conclusion) == self._planted[0].hosts
        return all(any(self._locates(fault, each) for fault in faults[:len(self._planted)]) for each in self._planted)

    def score(self, report: Any) -> Score:
        job, conclusion = self._job, report["conclusion"]
        named = {host for verdict in [conclusion, *report["faults"]] for host in self.named(verdict)}
        unwell = {host for each in job.planted if each.what != "path" for host in each.hosts}
        broken = {host for each in job.planted if each.what not in ("path", "process") for host in each.hosts}
        drained = {self._hosts[name] for name in conclusion["drain"] if name in self._hosts}
        unwell |= {host for _, host, _, _ in job.link_events}
        return Score(self._is_located(report), named - unwell | drained - broken)


def pages(program: str, job: Job, recordings: Path) -> set[int]:
    """Of the two healthy hosts that met the most failures, those whose agent, on its own, convicts its device."""
    unwell = {host for each in job.planted if each.what == "port" for host in each.hosts}
    unwell |= {event[1] for event in job.link_events}
    counts = Counter(rank[0] for _, rank, _ in job.failures if rank[0] not in unwell)
    return {host for host, _ in counts.most_common(2) if (recordings / host_name(host)).exists()
            for fault in analyze(program, recordings / host_name(host))["faults"]
            if (fault["blame"], fault["certainty"]) == ("local_device", "observed")}


def write_inputs(job: Job, seed: int, directory: Path) -> dict[str, list[str | Path]]:
    """Returns the arguments of `analyze` for each source."""
    recordings, log = directory / "recordings", directory / f"slurm-{JOB_ID}.out"
    if job.site.scheduler != "slurm":
        log = directory / "job.log"
    write_recordings(job, seed, recordings)
    write_log(job, seed, log)
    chosen = ["--job", JOB_ID] * (job.site.scheduler == "slurm")
    return {"events": [*chosen, *sorted(recordings.iterdir())], "logs": [log]}


def score(program: str, seed: int, most_hosts: int = 1000) -> dict[str, Score]:
    job = make_job(seed, most_hosts)
    with tempfile.TemporaryDirectory() as name:
        scores = {source: Scorer(job, source).score(analyze(program, *arguments))
                  for source, arguments in write_inputs(job, seed, Path(name)).items()}
        scores["events"].accused |= pages(program, job, Path(name, "recordings"))
    return scores
