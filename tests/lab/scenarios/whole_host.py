"""What the kernel probe's scenarios share: unmodified peers, kernel consumers, and checks on an agent."""
import contextlib
import os
import subprocess
import time
from pathlib import Path

import rig
from support import wait_for

PEER = rig.PROGRAMS / "plain_peer"
PROBE_SOCKET = Path("/run/cmwatch/kernel.sock")
CONNECTS = "rdma_cm_connects_total"
CONNECTIONS = "rdma_cm_connections"
DISCONNECTS = "rdma_cm_disconnects_total"
DEATHS = "rdma_cm_process_deaths_total"
MESSAGES = {"tx_msgs": "sent", "tx_retries": "retried", "rx_msgs": "received", "rx_duplicates": "duplicate"}


def watching(agent):
    """Returns the agent once it has the kernel's tracepoints."""
    agent.wait_until(lambda metrics: metrics("cmwatch_coverage", signal="connections") == 2)
    return agent


def serve(spawn, port, mode="serve", address=rig.ADDRESS):
    server = spawn(PEER, mode, address, port)
    server.wait_for_output("listening")
    return server


def connect(spawn, port, count, address=rig.ADDRESS):
    client = spawn(PEER, "connect", address, port, count, stdin=subprocess.PIPE)
    client.wait_for_output("connected")
    return client


def disconnect(client):
    client.stdin.close()
    assert client.wait(30) == 0, client.output()


def start_odd(spawn, scenario, address, port):
    return spawn(rig.ODD_USER, scenario, address, port, stdin=subprocess.PIPE)


def established(count):
    return {(rig.DEVICE, side, "established"): count for side in ("active", "passive")}


def probe_pid():
    """The process that holds the probe's lock, or None."""
    inode = Path(f"{PROBE_SOCKET}.lock").stat().st_ino
    locks = (line.split() for line in Path("/proc/locks").read_text().splitlines())
    return next((int(lock[4]) for lock in locks if lock[5].endswith(f":{inode}")), None)


@contextlib.contextmanager
def adds(agent, name, labels, expected, ignored=None):
    """Checks what the block adds to a counter, leaving out series that have the label value `ignored`."""
    def added(metrics):
        return {key: count - before.get(key, 0) for key, count in metrics.by(name, *labels.split()).items()
                if count != before.get(key, 0) and not (ignored and ignored in key)}

    before = agent.metrics().by(name, *labels.split())
    yield
    agent.wait_until(lambda metrics: added(metrics) == expected)


def assert_no_loss(metrics):
    assert metrics.by("cmwatch_events_lost_total", "source") == {}
    assert metrics.by("cmwatch_source_gaps_total", "source") == {}


def assert_traced_run_replays(agent):
    """For traced programs, whose last calls reach the agent a rotation or two after the outcomes that tests await."""
    def unchanged():
        before = agent.metrics().counters()
        time.sleep(3)
        return agent.metrics().counters() == before

    wait_for(unchanged)
    assert_replays(agent)


def assert_replays(agent):
    """The message counters equal the kernel's, and the recording gives every counter that the live agent shows."""
    def settled(metrics):
        shown = {(group, message): count for group, family in MESSAGES.items()
                 for message, count in metrics.by(f"rdma_cm_messages_{family}_total", "message").items()}
        return not kernel or shown == {key: count for key, count in kernel.items() if count}

    def page():
        kernel.update(rig.cm_counters())
        metrics = agent.metrics()
        return metrics if settled(metrics) else None

    kernel = {}
    live = wait_for(page, describe=lambda: f"{kernel}\n{agent.metrics().counters()}")
    replayed, shown = agent.replay().counters(), live.counters()
    # A death is counted some seconds later, or when the input ends.
    assert replayed.pop(DEATHS, 0) >= shown.pop(DEATHS, 0)
    assert replayed == shown, {key: (replayed.get(key), shown.get(key)) for key in replayed.keys() | shown.keys()
                               if replayed.get(key) != shown.get(key)}


def attach_nvme(address, port, *options):
    """Connects the NVMe host to a target, and says whether that worked."""
    request = ",".join([f"transport=rdma,traddr={address},trsvcid={port},nqn=lab", *options])
    descriptor = os.open("/dev/nvme-fabrics", os.O_RDWR)
    try:
        return os.write(descriptor, request.encode()) > 0
    except OSError:
        return False
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def nvme_target(directory, port):
    """A file-backed target on this host. Yields attach(port)."""
    rig.run("modprobe", "-a", "nvmet-rdma", "nvme-rdma")
    if not os.path.ismount("/sys/kernel/config"):
        rig.run("mount", "-t", "configfs", "configfs", "/sys/kernel/config")
    (directory / "disk").write_bytes(bytes(1 << 20))
    subsystem, listener = Path("/sys/kernel/config/nvmet/subsystems/lab"), Path("/sys/kernel/config/nvmet/ports/1")
    namespace = subsystem / "namespaces/1"
    settings = {subsystem: {"attr_allow_any_host": 1},
                namespace: {"device_path": directory / "disk", "buffered_io": 1, "enable": 1},
                listener: {"addr_trtype": "rdma", "addr_adrfam": "ipv4", "addr_traddr": rig.ADDRESS,
                           "addr_trsvcid": port}}
    with contextlib.ExitStack() as undo:
        for item, values in settings.items():
            item.mkdir()
            undo.callback(item.rmdir)
            for name, value in values.items():
                (item / name).write_text(str(value))
        (listener / "subsystems/lab").symlink_to(subsystem)
        undo.callback((listener / "subsystems/lab").unlink)
        undo.callback(nvme_detach)
        yield lambda to_port: attach_nvme(rig.ADDRESS, to_port)


def nvme_detach():
    for control in Path("/sys/class/nvme").glob("*/delete_controller"):
        control.write_text("1")


@contextlib.contextmanager
def nfs_mount(spawn, directory, port):
    """An NFS server on this host, and a mount of it over RDMA."""
    exported, mounted = directory / "exported", directory / "mounted"
    rig.run("modprobe", "-a", "rpcrdma", "nfsd", "nfsv3")
    for needed in (exported, mounted, Path("/var/lib/nfs"), Path("/run/rpcbind")):
        needed.mkdir(parents=True, exist_ok=True)
    Path("/var/lib/nfs/etab").touch()
    with contextlib.ExitStack() as undo:
        for kind, where in (("tmpfs", exported), ("nfsd", "/proc/fs/nfsd")):
            rig.run("mount", "-t", kind, kind, where)
            undo.callback(rig.run, "umount", "-l", where)
        spawn("rpcbind", "-f")
        wait_for(Path("/run/rpcbind.sock").exists)
        rig.run("exportfs", "-i", "-o", "rw,fsid=1,insecure,no_root_squash,no_subtree_check", f"*:{exported}")
        undo.callback(rig.run, "exportfs", "-ua")
        spawn("rpc.mountd", "--foreground")
        rig.run("rpc.nfsd", "--no-nfs-version", "4", "1")
        undo.callback(rig.run, "rpc.nfsd", "0")
        Path("/proc/fs/nfsd/portlist").write_text(f"rdma {port}\n")
        wait_for(lambda: "mountd" in rig.run("rpcinfo", "-p", "127.0.0.1", status=None))
        rig.run("mount", "-t", "nfs", "-o", f"vers=3,proto=rdma,port={port},nolock,soft,timeo=20,retrans=1",
                f"{rig.ADDRESS}:{exported}", mounted)
        undo.callback(rig.run, "umount", "-f", "-l", mounted)
        yield mounted
