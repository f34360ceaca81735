"""The output of a simulated job: the lines of NCCL or UCX, and of srun, mpirun or torchrun."""
import random
import signal
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path

from fleet.agents import STARTED
from fleet.job import ONSET, Job, Rank
from fleet.sites import BOOTED, JOB_ID, host_name, socket_address

Line = tuple[float, int, str]  # when which host wrote it


def nccl_lines(job: Job) -> Iterator[Line]:
    site = job.site

    def line(time: float, rank: Rank, text: str) -> Line:
        return time, rank[0], f"{host_name(rank[0])}:{job.pid(rank)}:{job.pid(rank) + 90} [{rank[1]}] {text}"

    for host in range(site.hosts):
        yield line(STARTED, (host, 0), f"NCCL INFO Bootstrap : Using eth0:{socket_address(host)}<0>")
    for time, host, rail, is_up in heard_link_events(job):
        yield line(time, (host, rail), f"net_ib.cc:1 NCCL WARN NET/IB : {site.device(host, rail)}:1 Got async event : "
                                       f"port {'active' if is_up else 'error'}")
    for number, (time, rank, peer) in enumerate(job.failures):
        rail = job.rail_of(rank)
        gids = f" localGid ::ffff:{site.address(rank[0], rail)} remoteGids::ffff:{site.address(peer, rail)}"
        yield line(time, rank, f"net_ib.cc:2 NCCL WARN NET/IB: Got completion from peer {socket_address(peer)}"
                               f"<{30000 + number % 30000}> with status=12 opcode=0 len=0 vendor err 129 (Send)"
                               f"{gids * (not site.is_infiniband)} hca {site.device(rank[0], rail)}")


def ucx_lines(job: Job) -> Iterator[Line]:
    """No line says whose an address is, and a rank tells of its first error alone."""
    site = job.site
    yield STARTED, 0, f"[{host_name(0)}:{job.pid((0, 0))}:0]     ucp_context.c:2190 UCX  INFO  Version 1.15.0"
    for time, host, rail, is_up in heard_link_events(job):
        yield time, host, (f"[{host_name(host)}:{job.pid((host, rail))}:a]       ib_device.c:468  UCX  WARN  IB Async "
                           f"event on {site.device(host, rail)}: port {'active' if is_up else 'error'} on port 1")
    for rank, (time, _, peer) in {failure[1]: failure for failure in reversed(job.failures)}.items():
        rail = job.rail_of(rank)
        speaker = f"[{host_name(rank[0])}:{job.pid(rank)}:0:{job.pid(rank)}] ib_mlx5_log.c:179 "
        path = (f"dlid={site.lid(peer, rail)} sl=0 port=1 src_path_bits=0" if site.is_infiniband else
                f"dlid=49152 sl=0 port=1 src_path_bits=0 dgid=::ffff:{site.address(peer, rail)} sgid_index=3")
        yield time, rank[0], (f"{speaker} Transport retry count exceeded on {site.device(rank[0], rail)}:1/"
                              f"{'IB' if site.is_infiniband else 'RoCE'} (synd 0x15 vend 0x81 hw_synd 0/0)\n"
                              f"{speaker} RC QP 0x1a2 wqe[12]: SEND --e [inl len 10] [rqpn 0x1b3 {path}]")


def heard_link_events(job: Job) -> list[tuple[float, int, int, bool]]:
    """A rank that has ended logs nothing."""
    return [(time, host, rail, is_up) for time, host, rail, is_up in job.link_events
            if (host, rail) not in job.ends or job.ends[host, rail].time > time]


def srun_lines(job: Job) -> Iterator[Line]:
    if job.cancelled is not None:
        yield job.cancelled, 0, (f"slurmstepd: error: *** STEP {JOB_ID}.0 ON {host_name(0)} CANCELLED AT "
                                 f"{datetime.fromtimestamp(BOOTED + job.cancelled, timezone.utc):%FT%T} ***")
    for (host, gpu), end in job.ends.items():
        how = ("Out Of Memory" if end.by == "oom_killer" else f"Exited with exit code {end.status >> 8}"
               if end.status >> 8 else signal.strsignal(end.status))
        yield end.time + 0.5, 0, f"srun: error: {host_name(host)}: task {host * len(job.gpus) + gpu}: {how}"


def launcher_lines(job: Job) -> Iterator[Line]:
    """mpirun tells of the job's first end, and torchrun of each host's."""
    told = set()
    for rank, end in sorted(job.ends.items(), key=lambda item: item[1].time):
        launcher = 0 if job.reaction == "aborts" else rank[0]
        if end.by == "launcher" or launcher in told:
            continue
        told.add(launcher)
        if job.reaction != "aborts":
            yield end.time + 5, launcher, (
                f"Root Cause (first observed failure):\n[0]:\n  host      : {host_name(rank[0])}\n"
                f"  exitcode  : {end.status >> 8 or -end.status} (pid: {job.pid(rank)})")
        elif end.status >> 8 == 0:
            yield end.time + 2, launcher, (
                f"mpirun noticed that process rank {rank[0] * len(job.gpus) + rank[1]} with PID {job.pid(rank)} on "
                f"node {host_name(rank[0])} exited on signal {end.status} ({signal.strsignal(end.status)}).")
        else:
            yield end.time + 2, launcher, "mpirun detected that one or more processes exited with non-zero status"


def write_log(job: Job, seed: int, path: Path) -> None:
    """Lines reach the file up to half a second late. In half of the jobs they have no times."""
    dice = random.Random(f"log {seed}")
    is_dated = dice.random() < 0.5
    lines = [(ONSET - 10, 0, "step 1200: loss 2.31"), *(ucx_lines if job.reaction == "aborts" else nccl_lines)(job),
             *(srun_lines if job.site.scheduler == "slurm" else launcher_lines)(job)]
    delays = [dice.uniform(0, 0.5) for _ in range(job.site.hosts)]
    with path.open("w") as log:
        for time, host, text in sorted(lines, key=lambda line: line[0] + delays[line[1]]):
            stamp = f"{datetime.fromtimestamp(BOOTED + time + job.site.skews[host], timezone.utc):%FT%T.%f}Z "
            log.writelines(f"{stamp * is_dated}{line}\n" for line in text.split("\n"))
