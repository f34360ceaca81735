"""Debian's Slurm on loopback, with its accounting database. It needs the pipeline tests' private namespaces."""
import contextlib
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from stand_ins import loopback_address
from support import wait_for

NODES = [f"gpu-{host:03}" for host in range(4)]
SLURM = """ClusterName=test SlurmctldHost=localhost SlurmUser=root AuthType=auth/none CredType=cred/none
MailProg=/bin/true StateSaveLocation={0}/controller SlurmdSpoolDir={0}/%n SlurmdPidFile={0}/%n.pid
ProctrackType=proctrack/pgid TaskPlugin=task/none MpiDefault=none SelectType=select/cons_tres
SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides FirstJobId=4711 KillWait=1 ReturnToService=2
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1 RebootProgram=/bin/true
AccountingStorageType=accounting_storage/slurmdbd AccountingStorageHost=localhost MessageTimeout=60"""
DATABASE = """AuthType=auth/none DbdHost=localhost SlurmUser=root StorageType=accounting_storage/mysql StorageUser=root
MessageTimeout=60"""


def slurm(*command: object, check: bool = True) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


@contextlib.contextmanager
def own_etc(directory: Path) -> Iterator[None]:
    """/etc is a copy that may be changed, with an empty /etc/cmwatch."""
    subprocess.run(["cp", "-a", "/etc", directory], check=True)
    shutil.rmtree(directory / "etc/cmwatch", ignore_errors=True)
    (directory / "etc/cmwatch").mkdir()
    subprocess.run(["mount", "--bind", directory / "etc", "/etc"], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", "/etc"], check=True)


@contextlib.contextmanager
def running_slurm(directory: Path, *settings: str) -> Iterator[None]:
    """Each node has the address of the stand-in agent of its number."""
    with contextlib.ExitStack() as stack:
        def start(*command: str) -> None:
            log = stack.enter_context((directory / f"{command[0]}.log").open("a"))
            stack.callback(stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log)).kill)

        def logs() -> str:
            return "\n".join(log.read_text()[-2000:] for log in directory.glob("*.log"))

        stack.enter_context(own_etc(directory))
        slurm("ip", "address", "replace", "127.0.0.2/8", "dev", "lo")  # or glibc resolves no name for Slurm
        nodes = [f"NodeName={name} NodeHostname={name} NodeAddr={loopback_address(host)} Port={17000 + host} CPUs=8"
                 for host, name in enumerate(NODES)]
        Path("/etc/slurm/slurm.conf").write_text("\n".join([
            *SLURM.format(directory).split(), *settings, *nodes, "PartitionName=all Nodes=ALL Default=YES\n"]))
        Path("/etc/slurm/slurmdbd.conf").write_text("\n".join(DATABASE.split()) + "\n")
        Path("/etc/slurm/slurmdbd.conf").chmod(0o600)
        for part in "controller", "database/slurm_acct_db", "/run/mysqld", *NODES:
            (directory / part).mkdir(parents=True, exist_ok=True)
        start("mariadbd", "--no-defaults", "--user=root", f"--datadir={directory}/database", "--skip-grant-tables",
              "--socket=/run/mysqld/mysqld.sock", "--skip-networking", "--innodb-log-file-size=8M",
              "--innodb-flush-method=nosync", "--debug-no-sync")
        wait_for(Path("/run/mysqld/mysqld.sock").exists, describe=logs)
        start("slurmdbd", "-D")
        wait_for(lambda: slurm("sacctmgr", "show", "cluster", check=False), describe=logs)
        start("slurmctld", "-D")
        wait_for(lambda: "UP" in slurm("scontrol", "ping", check=False), describe=logs)
        for name in NODES:
            start("slurmd", "-D", "-N", name)
        wait_for(lambda: slurm("sinfo", "-h", "-o", "%T") == "idle", describe=logs)
        yield
