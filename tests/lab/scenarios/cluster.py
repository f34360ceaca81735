"""A pair of guests as a Slurm cluster, with an agent on each node, and Open MPI jobs on it."""
import json
import os
import re
import urllib.error
from pathlib import Path

import rig
from support import CMWATCH, DIRECT, Metrics, cmwatch, wait_for

A, B = "lab", "lab-b"
BECOME_NODE = Path(__file__).with_name("become-node")
AGENT = [CMWATCH, "agent", "--config", "/tmp/cmwatch.json"]
# Soft-RoCE takes 7 retries to mean for ever, and UCX's UD wire-up needs the IPv4 GID.
MPI = {"PMIX_MCA_gds": "hash", "OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any",
       "OMPI_MCA_btl": "self", "OMPI_MCA_osc": "^ucx", "OMPI_MCA_mtl": "^ofi,psm,psm2",
       "UCX_TLS": "rc_verbs,ud_verbs,self", "UCX_NET_DEVICES": "rxe0:1", "UCX_IB_GID_INDEX": "1",
       "UCX_RC_RETRY_COUNT": "6", "UCX_RC_TIMEOUT": "500ms", "UCX_UD_ETH_DGID_CHECK": "n", "UCX_HANDLE_ERRORS": ""}


def metrics_of(node):
    try:
        with DIRECT.open(f"http://{node}:10987/metrics", timeout=30) as reply:
            return Metrics(reply.read().decode())
    except (urllib.error.URLError, ConnectionError):
        return Metrics("")


class Cluster:
    def __init__(self, peer, directory):
        self.peer = peer
        self._directory = directory
        rig.run(BECOME_NODE, timeout=60)
        self._own_agent = rig.Background(directory / "agent.log", AGENT)
        self.start_b()

    def start_b(self):
        self.peer.power_on()
        self.peer.run(BECOME_NODE)
        self.start_agent_on_b()
        wait_for(lambda: {state for state, _ in self.nodes().values()} == {"idle"}, 120, self.nodes)

    def start_agent_on_b(self):
        self.far_agent = self.peer.spawn(*AGENT)
        wait_for(lambda: all(metrics_of(node)("cmwatch_coverage", signal="qps") == 2 for node in (A, B)), 120,
                 self.logs)

    def logs(self):
        return f"{A}:\n{self._own_agent.output()[-5000:]}\n{B}:\n{self.far_agent.output()[-5000:]}"

    def nodes(self):
        """{name: (state, reason)}"""
        rows = (line.split("|") for line in rig.run("sinfo", "-h", "-N", "-o", "%N|%t|%E", status=None).splitlines())
        return {row[0]: (row[1], row[2]) for row in rows if len(row) == 3}

    def drained(self):
        return {node: reason for node, (state, reason) in self.nodes().items() if state.startswith(("drain", "drng"))}

    def start_job(self, steps=100_000):
        return Job(self, self._directory / "job.log", steps)


class Job:
    """It has begun to pass messages."""

    def __init__(self, cluster, log_path, steps):
        self._cluster = cluster
        self.srun = rig.Background(log_path, ["srun", "-N2", rig.PROGRAMS / "mpi_ring", steps], env=os.environ | MPI)
        self.pid_on_b = int(wait_for(lambda: re.search(r"rank 1 runs as (\d+)", self.srun.output()), 120,
                                     lambda: self.srun.output() + str(cluster.nodes()))[1])
        self.number = max(map(int, rig.run("squeue", "-h", "--states=all", "-o", "%i").split()))

    def end(self):
        """A rank that has nothing left to send waits for ever, so somebody cancels the job."""
        rig.run("scancel", self.number, status=None)
        self.srun.wait(90)

    def explained(self, outcome, condition=lambda report: True):
        """Returns what `explain` says, once that has this outcome."""
        def explain(*flags):
            return cmwatch("explain", "--job", self.number, *flags).stdout

        def concluded():
            report = json.loads(explain("--format", "json"))
            return report if report["conclusion"]["outcome"] == outcome and condition(report) else None

        report = wait_for(concluded, 40, lambda: f"{explain()}\n{self.srun.output()[-1500:]}\n{self._cluster.logs()}")
        print(explain())
        return report
