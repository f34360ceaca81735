"""Jobs that connect their QPs themselves, in Slurm-like cgroups, and what the kernel says of their QPs."""
import collections
import ipaddress
import itertools
import os
import re
import subprocess
from pathlib import Path

import rig
from support import wait_for

B = "192.0.2.2"
CGROUPS = Path("/sys/fs/cgroup")
FINITE_RETRIES = f"LD_PRELOAD={rig.PROGRAMS}/libfinite_retries.so"
QP_USER = rig.PROGRAMS / "qp_user"
RETRY_EXCEEDED, RNR_RETRY_EXCEEDED = 12, 13  # ibv_wc_status
# What each takes on both sides, to go on sending until it is stopped. The client adds the server's address.
STOCK = {
    "ibv_rc_pingpong": f"{FINITE_RETRIES} ibv_rc_pingpong -e -d rxe0 -g {{gid}} -p {{port}} -s 4096 -n {{count}}",
    "ib_write_bw": f"{FINITE_RETRIES} ib_write_bw -F -d rxe0 -x {{gid}} -p {{port}} -s 4096 -t 1 -Q 1 -n {{count}}",
    "ucx_perftest": "UCX_RC_VERBS_RETRY_COUNT=4 UCX_RC_VERBS_TIMEOUT=300ms UCX_IB_GID_INDEX={gid} UCX_HANDLE_ERRORS= "
                    "ucx_perftest -x rc_verbs -d rxe0:1 -t put_bw -D bcopy -s 4096 -w 1 -O 1 -f -p {port} -n {count}",
}
job_numbers = itertools.count(4200)


def new_job():
    """Returns the job's name, and the words to put before a command that is to run in it."""
    if not os.path.ismount(CGROUPS):
        rig.run("mount", "-t", "cgroup2", "cgroup2", CGROUPS)
    number = next(job_numbers)
    step = CGROUPS / f"system.slice/slurmstepd.scope/job_{number}/step_0"
    step.mkdir(parents=True, exist_ok=True)
    return f"slurm:{number}", ["sh", "-c", f'echo $$ >{step}/cgroup.procs && exec env "$@"', "sh"]


def find_gid(address, device=rig.DEVICE):
    """Shell commands that wait for the address's GID, and leave its index in $gid."""
    gid = ipaddress.IPv6Address(address if ":" in address else f"::ffff:{address}").exploded
    return (f"for gid in $(seq 800); do gid=$((gid % 8)); read -r it </sys/class/infiniband/{device}/ports/1/gids/$gid;"
            f' [ "$it" = {gid} ] && break; done 2>/dev/null;')


def start_stock(program, spawn, peer, port, count=100_000_000, peer_address=B, prefix=(), gid=None):
    """The server runs on guest B, with the GID of peer_address. Returns the client, and its job's name."""
    command = "exec env " + STOCK.get(program, program).format(gid="$gid", port=port, count=count)
    listens = (f"rdma resource show cm_id | grep :{port}" if " -R" in command else
               f"grep -qi ':{port:04x} .* 0A ' /proc/net/tcp")
    announce = f"(until {listens}; do sleep 0.1; done; echo listening) &"
    theirs, ours = (find_gid(address) if gid is None else f"gid={gid};" for address in (peer_address, rig.ADDRESS))
    peer.spawn("sh", "-c", f"{announce} {theirs} {command}").wait_for_output("listening")
    job, in_job = new_job()
    return spawn(*in_job, *prefix, "sh", "-c", f"{ours} {command} {B}"), job


class QpUser:
    """tests/lab/programs/qp_user in a job of its own. Calling it gives a command, and returns its result."""

    def __init__(self, spawn, address=rig.ADDRESS, device=rig.DEVICE):
        self.job, in_job = new_job()
        self.process = spawn(*in_job, "sh", "-c", f"{find_gid(address, device)} exec {QP_USER} {device} $gid",
                             stdin=subprocess.PIPE, text=True)
        self.owner = f"qp_user[{self.process.pid}] {self.job}"
        self._lines = itertools.count(1)

    def __call__(self, *words, timeout=60):
        print(*words, file=self.process.stdin, flush=True)
        answer = rf"done {next(self._lines)}: (\d+)\n"
        return int(wait_for(lambda: re.search(answer, self.process.output()), timeout, self.process.output)[1])


def kernel_qps():
    """The connected QPs in `rdma resource show qp`: (number, remote number, state as the gauge names it, pid)."""
    rows = re.findall(r"lqpn (\d+) rqpn ([1-9]\d*) type [RU]C state (RTR|RTS|SQD|ERR) (?:.* pid (\d+))?",
                      rig.run("rdma", "resource", "show", "qp"))
    return [(int(number), int(remote), "error" if state == "ERR" else "ready", int(pid or 0))
            for number, remote, state, pid in rows]


def kernel_gauge():
    return dict(collections.Counter(state for _, _, state, _ in kernel_qps()))


def port_counter(name):
    return int(Path(f"/sys/class/infiniband/{rig.DEVICE}/ports/1/hw_counters/{name}").read_text())
