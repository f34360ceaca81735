"""Debian's stock kernels, unpacked into a cache, each with an initramfs that can reach the host's files."""
import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import struct
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from archive import Archive
from tools import find_tool, output_of

INIT = Path(__file__).resolve().parent / "boot/init"


@dataclass(frozen=True)
class Series:
    suites: list[str]
    metapackage: str = "linux-image-amd64"
    architecture: str = "amd64"


SERIES = {"6.12": Series(["bookworm", "bookworm-security"], "linux-image-6.12-amd64"),
          "5.10": Series(["bullseye"]),
          "6.1": Series(["bookworm", "bookworm-security"]),
          "newest": Series(["trixie-backports"]),
          "arm64": Series(["bookworm", "bookworm-security"], "linux-image-arm64", "arm64")}


@dataclass(frozen=True)
class Kernel:
    tree: Path  # holds lib/modules/
    image: Path
    initramfs: Path


def release_of(tree: Path) -> str:
    return next((tree / "lib/modules").iterdir()).name


@contextlib.contextmanager
def locked_tree(series: str) -> Iterator[Path]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "cmwatch/kernels"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{series}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield cache / series


def download(series: Series, tree: Path) -> None:
    """Unpacks the packages without installing them, so the host's boot loader never sees them."""
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        archive, staged = Archive(Path(name, "apt"), series.suites, series.architecture), Path(name, "tree")
        (image,) = archive.dependencies(series.metapackage, "linux-image-")
        print(f"Downloading {image} into {tree}", file=sys.stderr, flush=True)
        # Newer kernels come in parts.
        archive.unpack([image, *archive.dependencies(image, "linux-(base|binary|modules)-")], staged)
        if series.architecture != "amd64":
            archive.unpack(["busybox-static"], staged)
        if not (staged / "lib").exists():
            (staged / "lib").symlink_to("usr/lib")
        output_of("depmod", "--basedir", staged, release_of(staged))
        staged.rename(tree)


def decompress(tree: Path, image: Path) -> None:
    """The kernel would take seconds to do this itself, at each boot. The offsets are the x86 boot protocol's."""
    packed = next(path for path in sorted(tree.glob("boot/vmlinuz-*")) + sorted(tree.glob("lib/modules/*/vmlinuz*"))
                  if path.exists()).read_bytes()
    if packed[56:60] == b"ARMd":  # an arm64 image, which is not packed
        image.write_bytes(packed)
        return
    offset, length = struct.unpack_from("<II", packed, 0x248)
    start = (packed[0x1f1] + 1) * 512 + offset
    payload = packed[start:start + length - 4]  # it ends with the unpacked size
    staged = image.with_suffix(".new")
    staged.write_bytes(output_of("xz" if payload.startswith(b"\xfd7zXZ") else "zstd", "--decompress", stdin=payload))
    staged.rename(image)


def pack_initramfs(tree: Path, initramfs: Path) -> None:
    plan = output_of("modprobe", "--dirname", tree, "--set-version", release_of(tree), "--show-depends", "--all",
                     "virtio_pci", "9pnet_virtio", "9p").decode()
    modules = dict.fromkeys(re.findall(r"^insmod (.+\.ko(?:\.xz)?)", plan, re.M))
    with tempfile.TemporaryDirectory(dir=tree.parent) as name:
        root = Path(name)
        shutil.copy(next(tree.glob("bin/busybox"), find_tool("busybox")), root / "busybox")
        shutil.copy(INIT, root / "init")
        for order, module in enumerate(modules):
            (root / f"{order:02}.ko").write_bytes(output_of("xz", "--decompress", "--stdout", "--force", module))
        listing = "\n".join(sorted(os.listdir(root))).encode()
        archive = output_of("cpio", "--create", "--format=newc", "--owner=0:0", cwd=root, stdin=listing)
        (root / "archive").write_bytes(archive)
        (root / "archive").rename(initramfs)


def cached_kernel(series: str) -> Kernel:
    with locked_tree(series) as tree:
        kernel = Kernel(tree, tree / "vmlinux",
                        tree / f"initramfs-{hashlib.sha256(INIT.read_bytes()).hexdigest()[:12]}")
        if not tree.exists():
            download(SERIES[series], tree)
        if not kernel.image.exists():
            decompress(tree, kernel.image)
        if not kernel.initramfs.exists():
            pack_initramfs(tree, kernel.initramfs)
    return kernel
