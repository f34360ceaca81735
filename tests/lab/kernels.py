"""Debian's stock kernels, unpacked into a cache, each with an initramfs that can reach the host's files."""
import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

METAPACKAGES = {"6.12": "linux-image-6.12-amd64", "6.1": "linux-image-amd64"}
INIT = Path(__file__).resolve().parent / "boot/init"


class GuestError(Exception):
    """The lab itself failed, as opposed to the job that it ran."""


@dataclass(frozen=True)
class Kernel:
    tree: Path  # holds boot/ and lib/modules/
    image: Path
    initramfs: Path


def find_tool(name: str) -> str:
    # An ordinary user's PATH has no sbin.
    path = shutil.which(name, path=os.environ.get("PATH", "") + ":/usr/sbin:/sbin")
    if path is None:
        raise GuestError(f"{name} is not installed: run packaging/install-packages guest")
    return path


def output_of(tool: str, *arguments: str | Path, cwd: Path | None = None, stdin: bytes = b"") -> bytes:
    result = subprocess.run([find_tool(tool), *arguments], cwd=cwd, input=stdin, capture_output=True,
                            env={**os.environ, "LC_ALL": "C"})
    if result.returncode != 0:
        raise GuestError(f"{tool} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def release_of(tree: Path) -> str:
    return next((tree / "lib/modules").iterdir()).name


def download(series: str, tree: Path) -> None:
    """Unpacks the package without installing it, so the host's boot loader never sees it."""
    dependencies = output_of("apt-cache", "depends", METAPACKAGES[series]).decode()
    package = re.search(r"Depends: (linux-image-\S+)", dependencies)
    if package is None:
        raise GuestError(f"apt does not know {METAPACKAGES[series]}: run apt-get update on Debian 12")
    print(f"Downloading {package[1]} into {tree}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        staging = Path(name)
        output_of("apt-get", "download", package[1], cwd=staging)
        output_of("dpkg-deb", "--extract", next(staging.glob("*.deb")), staging / "tree")
        output_of("depmod", "--basedir", staging / "tree", release_of(staging / "tree"))
        (staging / "tree").rename(tree)


def pack_initramfs(tree: Path, initramfs: Path) -> None:
    plan = output_of("modprobe", "--dirname", tree, "--set-version", release_of(tree), "--show-depends", "--all",
                     "virtio_pci", "9pnet_virtio", "9p").decode()
    modules = dict.fromkeys(re.findall(r"^insmod (.+\.ko(?:\.xz)?)", plan, re.M))
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        root = Path(name)
        shutil.copy(find_tool("busybox"), root / "busybox")
        shutil.copy(INIT, root / "init")
        for order, module in enumerate(modules):
            (root / f"{order:02}.ko").write_bytes(output_of("xz", "--decompress", "--stdout", "--force", module))
        listing = "\n".join(sorted(os.listdir(root))).encode()
        archive = output_of("cpio", "--create", "--format=newc", "--owner=0:0", cwd=root, stdin=listing)
        (root / "archive").write_bytes(archive)
        (root / "archive").rename(initramfs)


def cached_kernel(series: str) -> Kernel:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "cmwatch/kernels"
    cache.mkdir(parents=True, exist_ok=True)
    tree = cache / series
    initramfs = tree / f"initramfs-{hashlib.sha256(INIT.read_bytes()).hexdigest()[:12]}"
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not tree.exists():
            download(series, tree)
        if not initramfs.exists():
            pack_initramfs(tree, initramfs)
    return Kernel(tree, tree / f"boot/vmlinuz-{release_of(tree)}", initramfs)
