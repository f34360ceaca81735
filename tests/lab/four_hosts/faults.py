"""Plants one fault in a job, and keeps what the agents recorded, what Slurm said and the truth."""
import contextlib
import json
import random
import shlex
import tarfile
import time
from collections.abc import Callable
from pathlib import Path

from four_hosts.hosts import Cluster, Host, Job, on_each
from peer import await_condition

SETTLED = 7  # seconds by which a QP has begun to send and run out of retries, and the agent has read the counter
LAST_READING = 2.5  # the agent reads the counters every 2 s
DEATHS = {"killed": "kill -KILL {}", "crashed": "kill -SEGV {}",
          "oom-killed": "echo 1000 >/proc/{}/oom_score_adj; echo f >/proc/sysrq-trigger"}


class Run:
    """Each method that FAULTS names leaves the cluster well again."""

    def __init__(self, cluster: Cluster, output: Path, fault: str, shape: str, on_error: str, round: int) -> None:
        self._cluster = cluster
        self._fault = fault
        self._options = {"shape": shape, "on_error": on_error}
        self._suffix = f"{shape}.{on_error}.{round}"
        self._output = output
        self._dice = random.Random(f"{fault}.{self._suffix}")
        self._hosts = list(cluster.hosts.values())
        self._victim, self._second = self._dice.sample(self._hosts[1:], 2)  # n1 is Slurm's controller
        self._bundles: list[tuple[Host, Path]] = []

    def _start(self, **options: object) -> Job:
        job = self._cluster.submit(**self._options, **options).await_running()
        time.sleep(self._dice.uniform(0.5, 1.5))
        return job

    def _flush(self, hosts: list[Host]) -> None:
        """Takes what has been recorded since the last time. A bundle ends the agent's current chunk."""
        name = f"bundle-{time.monotonic_ns()}.tar.gz"
        on_each(hosts, f'cmwatch bundle --output /tmp/{name} && mv /tmp/{name} "$CMWATCH_PAIR" && '
                       "rm -rf /var/lib/cmwatch/{traces,incidents}/*")
        self._bundles += [(host, host.directory / name) for host in hosts]

    def _let_end(self, job: Job, seconds: float = SETTLED) -> None:
        """Ranks that wait do so for ever, so their user cancels the job."""
        with contextlib.suppress(TimeoutError):
            await_condition(job.has_ended, seconds + 6 * (self._options["on_error"] == "abort"), "end")
        if job.has_ended():
            return time.sleep(LAST_READING)
        job.cancel()
        job.srun.wait()

    def _finish(self, job: Job) -> None:
        job.cancel("--signal=USR1")
        assert job.srun.wait() == 0, job.srun.output()

    def _keep(self, jobs: dict[Job, list[dict[str, object]]], fault: str = "", lost: Host | None = None) -> None:
        """`jobs` has what was planted in each. A host that is lost gives nothing."""
        self._flush([host for host in self._hosts if host is not lost])
        directory = self._output / f"{fault or self._fault}.{self._suffix}"
        for host, bundle in (each for each in self._bundles if each[0] is not lost):
            with tarfile.open(bundle) as archive:
                for member in archive:
                    _, found, path = f"/{member.name}".partition("/traces/")
                    if found and (file := archive.extractfile(member)):
                        (directory / host.name / path).parent.mkdir(parents=True, exist_ok=True)
                        (directory / host.name / path).write_bytes(file.read())
        truths = []
        for job, planted in jobs.items():
            number, state = job.record()
            truths.append({"id": number, "state": state, "planted": planted})
            (directory / f"slurm-{number}.out").write_text(job.srun.output())
        lost_hosts = [self._victim.name] * (self._fault == "dead-host")
        (directory / "truth.json").write_text(json.dumps({"jobs": truths, "lost_hosts": lost_hosts}, indent=1) + "\n")

    def _kill_rank(self, job: Job, how: str) -> list[dict[str, object]]:
        on_each([self._victim], DEATHS[how].format(job.pid_on(self._victim)))
        self._let_end(job)
        return [{"what": "process", "host": self._victim.name, "pid": job.pid_on(self._victim)}]

    def dead_rank(self) -> None:
        job = self._start()
        self._keep({job: self._kill_rank(job, self._fault)})

    def two_jobs(self) -> None:
        other = self._cluster.submit(**self._options)
        job = self._start()
        other.await_running()
        planted = self._kill_rank(job, "killed")
        self._finish(other)
        self._keep({job: planted, other: []})

    def dead_host(self) -> None:
        """Kept twice: while the host is off, and after its return."""
        job = self._start()
        self._flush([self._victim])  # as it does every 30 s, so a real job's start would be on its disk
        self._victim.power_off()
        time.sleep(SETTLED + 3 * (self._options["on_error"] == "abort"))
        # What the controller does by itself once SlurmdTimeout, five minutes, has passed.
        update = f"scontrol update NodeName={shlex.quote(self._victim.name)}"
        on_each([self._cluster.controller], f"{update} State=DOWN Reason='Not responding'")
        time.sleep(LAST_READING)
        planted: list[dict[str, object]] = [{"what": "host", "host": self._victim.name}]
        self._keep({job: planted}, lost=self._victim)
        self._cluster.start(self._victim)
        self._keep({job: planted}, "host-returns")

    def pulled_cables(self) -> None:
        job = self._start()
        hosts = [self._victim, self._second][:1 + (self._fault == "two-cables")]
        for host in hosts:
            host.plug_cable(False)
        self._let_end(job)
        self._keep({job: [{"what": "port", "host": host.name} for host in hosts]})
        for host in hosts:
            host.plug_cable(True)
        on_each(hosts, "until rdma link | grep -q ACTIVE; do sleep 0.2; done; sleep 1")
        self.forget()

    def black_hole(self) -> None:
        job = self._start()
        self._cluster.fabric.loss[self._victim.number] = 1
        self._let_end(job)
        self._keep({job: [{"what": "black hole", "host": self._victim.name}]})
        self._cluster.fabric.loss.clear()

    def loss(self) -> None:
        """The job survives it. Soft-RoCE could use up fewer retries on the gaps in one message."""
        job = self._start(bytes=65536 if self._options["shape"] == "ring" else 24576, step_ms=50, retries=7)
        self._cluster.fabric.loss[self._victim.number] = 0.05
        time.sleep(16)
        self._finish(job)
        self._cluster.fabric.loss.clear()
        self._keep({job: [{"what": "loss", "host": self._victim.name}]})

    def wrong_gid(self) -> None:
        job = self._cluster.submit(**self._options, wrong_gid=self._victim.number - 1)
        job.srun.wait_for_output("cannot connect")
        self._let_end(job, 2)
        self._keep({job: [{"what": "gid", "host": self._victim.name}]})

    def cancelled(self) -> None:
        """The ranks catch SIGTERM and leave one by one, so the QPs of the last ones fail."""
        job = self._start(linger_ms=1500)
        job.cancel()
        job.srun.wait()
        self._cluster.await_idle()
        time.sleep(LAST_READING)
        self._keep({job: []})

    def nothing(self) -> None:
        job = self._start()
        self._finish(job)
        time.sleep(LAST_READING)
        self._keep({job: []})

    def forget(self) -> None:
        """Keeps what has happened so far out of the next run's recordings."""
        self._flush(self._hosts)


FAULTS: dict[str, Callable[[Run], None]] = {
    **dict.fromkeys(DEATHS, Run.dead_rank), "dead-host": Run.dead_host, "cable": Run.pulled_cables,
    "two-cables": Run.pulled_cables, "black-hole": Run.black_hole, "loss": Run.loss, "wrong-gid": Run.wrong_gid,
    "cancelled": Run.cancelled, "two-jobs": Run.two_jobs, "nothing": Run.nothing}
