"""`cmwatch analyze` beside babeltrace2, its Python bindings, mtail and grep."""
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import (EVENTS_PER_CONNECTION, Figure, load, losses, output, running_agent, scratch, seconds, settled,
                     side_by_side)
from support import CMWATCH, Metrics

ONE_CORE, TWO_CORES = ["taskset", "-c", "0"], ["taskset", "-c", "0,1"]
# Five fields of each event, as the loop that the target was set against reads. Ours reads a dozen.
BT2_LOOP = """
import bt2, sys
for message in bt2.TraceCollectionMessageIterator(sys.argv[1:]):
    if type(message) is bt2._EventMessageConst:
        fields = message.event.payload_field
        row = int(fields["pid"]), int(fields["id"]), str(fields["src"]), str(fields["dst"]), str(fields["device"])
"""
MTAIL_PROGRAM = """
counter destroy_timeouts
/cm_destroy_id_wait_timeout: cm_id=\\S+ timed out/ {
  destroy_timeouts++
}
"""
OTHER_MESSAGES = [
    "audit: type=1400 audit(1700000000.123:{n}): apparmor=\"STATUS\" operation=\"profile_load\" name=\"job-{n}\"",
    "EXT4-fs (nvme0n1p2): mounted filesystem with ordered data mode. Quota mode: none.",
    "mlx5_core 0000:3b:00.0 ens1f0: Link up",
    "cni0: port {n}(veth{n:x}) entered forwarding state",
    "TCP: request_sock_TCP: Possible SYN flooding on port 8080. Sending cookies.  Check SNMP counters.",
    "python3[{n}]: segfault at 0 ip 00007f3a5c1e2b40 sp 00007ffd2a9c1e58 error 4 in libc.so.6[7f3a5c026000+155000]",
    "nfs: server storage-{n} not responding, still trying",
]
MLX5_MESSAGES = [
    "mlx5_core 0000:3b:00.0 ens1f0: Link up",
    "mlx5_core 0000:3b:00.0: firmware version: 28.39.{n}",
    "mlx5_core 0000:3b:00.1: Port module event: module 1, Cable plugged",
    "mlx5_core 0000:5e:00.0: MLX5E: StrdRq(1) RqSz(8) StrdSz(2048) RxCqeCmprss(0 basic)",
    "mlx5_core 0000:5e:00.0: E-Switch: Total vports 10, per vport: max uc(128) max mc(2048)",
]
# What NCCL_DEBUG=INFO prints, with the words that come nearest to an error's.
NCCL_MESSAGES = [
    "NCCL INFO Channel {channel:02}/0 : {n}[{gpu}] -> {peer}[{gpu}] [send] via NET/IB/{gpu}/GDRDMA",
    "NCCL INFO Channel {channel:02}/0 : {peer}[{gpu}] -> {n}[{gpu}] [receive] via NET/IB/{gpu}/GDRDMA",
    "NCCL INFO AllReduce: opCount {n:x} sendbuff 0x7f3a{n:08x} recvbuff 0x7f3a{peer:08x} count 6553600 datatype 7 op 0 "
    "root 0 comm 0x55d0c81f2a40 [nranks=512] stream 0x55d0c7e9b310",
    "NCCL INFO NET/IB: Dev {gpu} Port 1 qpn {n} mtu 5 GID 3 (0/2F6433C6FFFF0000) fifoRkey=0x{peer:x} on mlx5_{gpu}",
    "NCCL INFO Trees [0] {peer}/-1/-1->{n}->{gpu} [1] {peer}/-1/-1->{n}->{gpu}",
    "NCCL INFO NCCL_IB_TIMEOUT set by environment to 22.",
    "NCCL INFO Channel {channel:02}/0 : {n}[{gpu}] -> {peer}[{gpu}] via P2P/CUMEM/read",
]
NCCL_ERROR = ("gpu-{n:03}:41877:42030 [2] transport/net_ib.cc:1909 NCCL WARN NET/IB : Got completion from peer "
              "192.0.2.47<4{n:04}> with status=12 opcode=0 len=0 vendor err 129 (Send) hca mlx5_2\n")


def require_count(paths: list[Path], metric: str, expected: int) -> None:
    page = output([CMWATCH, "analyze", "--format", "prometheus", *paths], stderr=subprocess.DEVNULL)
    counted = Metrics(page)(metric)
    if counted != expected:
        raise RuntimeError(f"analyze gives {counted} for {metric}, and the input has {expected}")


def ctf() -> Iterator[Figure]:
    connections = 64 * 800
    with running_agent() as agent:
        output(load(64, 800, 4))
        if losses(settled(agent, "rdma_cm_disconnects_total", connections)):
            raise RuntimeError("the recording lost events")
        agent.stop()
        chunks = sorted(agent.state.glob("traces/apps-*"))
        require_count(chunks, "rdma_cm_connects_total", connections)
        ours, theirs = [CMWATCH, "analyze", *chunks], ["babeltrace2", "-o", "dummy", *chunks]
        one, dummy_one, two, dummy_two = side_by_side(
            [ONE_CORE + ours, ONE_CORE + theirs, TWO_CORES + ours, TWO_CORES + theirs], rounds=9)
        python = seconds([*ONE_CORE, sys.executable, "-c", BT2_LOOP, *chunks])

    events = connections * EVENTS_PER_CONNECTION
    for what, own, other, target in (("babeltrace2 -o dummy, one core", one, dummy_one, None),
                                     ("babeltrace2 -o dummy, two cores", two, dummy_two, None),
                                     ("a Python bt2 loop, one core", one, python, 6)):
        yield Figure(f"CTF analysis over {what}", other / own, "x", at_least=target,
                     detail=f"{events / own / 1000:.0f}k and {events / other / 1000:.0f}k events/s")


def write_synthetic_log(path: Path, lines: int, timeouts_every: int, others: list[str]) -> None:
    with path.open("w") as log:
        for n in range(lines):
            message = others[n % len(others)].format(n=n)
            if n % timeouts_every == 0:
                message = (f"cm_destroy_id_wait_timeout: cm_id={n // timeouts_every % 10 + 1:016x} timed out. "
                           "state 11 -> 0, refcnt=1")
            log.write(f"[{1000 + n / 100:12.6f}] {message}\n")


def kernel_log() -> Iterator[Figure]:
    with scratch() as directory:
        log = directory / "kern.log"
        (directory / "timeouts.mtail").write_text(MTAIL_PROGRAM)
        for every, others in (100, OTHER_MESSAGES), (20, OTHER_MESSAGES), (20, MLX5_MESSAGES):
            write_synthetic_log(log, 1_000_000, every, others)
            require_count([log], "rdma_cm_destroy_timeouts_total", 1_000_000 // every)
            ours, mtail = side_by_side([
                [CMWATCH, "analyze", log],
                ["mtail", "--one_shot", "--progs", directory / "timeouts.mtail", "--logs", log, "--logtostderr",
                 "--address", "127.0.0.1", "--port", "0"]], rounds=3, stderr=subprocess.DEVNULL)
            kind = "mlx5" if others is MLX5_MESSAGES else "log"
            yield Figure(f"A million {kind} lines, 1 in {every} a timeout: over mtail", mtail / ours, "x", at_least=20,
                         detail=f"{ours:.3f} s and {mtail:.2f} s")


def write_nccl_log(path: Path, size: int, errors: int) -> None:
    healthy = ""
    for n in range(50_000):
        message = NCCL_MESSAGES[n % len(NCCL_MESSAGES)].format(n=n % 512, peer=n * 7 % 512, gpu=n % 8, channel=n % 32)
        healthy += f"gpu-{n % 64:03}:{41877 + n % 8}:{42011 + n % 8} [{n % 8}] {message}\n"
    with path.open("w") as log:
        for n in range(errors):
            while log.tell() < size * (n + 1) // errors:
                log.write(healthy)
            log.write(NCCL_ERROR.format(n=n))


def job_log() -> Iterator[Figure]:
    errors = 5
    with scratch() as directory:
        log = directory / "job.out"
        write_nccl_log(log, 1 << 30, errors)
        findings = json.loads(output([CMWATCH, "analyze", "--format", "json", log]))["findings"]
        if sum(finding["count"] for finding in findings) != errors:
            raise RuntimeError(f"analyze gives {findings}, and the input has {errors} errors")
        # grep stops at the first match if its output is /dev/null.
        ours, grep = side_by_side([[CMWATCH, "analyze", log], ["sh", "-c", 'grep -c "NCCL WARN" "$0" | cat', log]],
                                  rounds=5)
    yield Figure("1 GiB of NCCL output: time over grep -c", ours / grep, "x", at_most=4,
                 detail=f"{ours:.2f} s and {grep:.2f} s")
