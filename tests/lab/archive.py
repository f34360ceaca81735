"""Packages of any Debian release, from the mirrors that this machine's apt uses. Nothing is installed."""
import re
from pathlib import Path

from tools import GuestError, output_of


def apt_source(suite: str) -> str:
    """The line for sources.list."""
    label = "Debian-Security" if suite.endswith("-security") else "Debian"
    mirrors = output_of("apt-get", "indextargets", "--format", "$(REPO_URI)", f"Label: {label}").decode().split()
    if not mirrors:
        raise GuestError(f"apt has no source labelled {label}: add one, and run apt-get update")
    return f"deb {mirrors[0]} {suite} main"


class Archive:
    """Keeps its package lists in `directory`, so that the machine's own stay as they are."""

    def __init__(self, directory: Path, suites: list[str], architecture: str = "amd64") -> None:
        self._directory = directory
        for needed in "lists/partial", "parts":
            (directory / needed).mkdir(parents=True)
        (directory / "sources.list").write_text("".join(f"{apt_source(suite)}\n" for suite in suites))
        settings = {"Dir::Etc::SourceList": directory / "sources.list", "Dir::Etc::SourceParts": directory / "parts",
                    "Dir::State::Lists": directory / "lists", "Dir::State::Status": "/dev/null",
                    "Dir::Cache": directory, "APT::Architecture": architecture, "APT::Architectures": architecture}
        self._options = [f"--option={name}={value}" for name, value in settings.items()]
        output_of("apt-get", *self._options, "--error-on=any", "update")

    def _field(self, package: str, name: str) -> str:
        record = output_of("apt-cache", *self._options, "--no-all-versions", "show", package).decode()
        found = re.search(rf"^{name}: (.*)", record, re.M)
        return found[1] if found else ""

    def version(self, package: str) -> str:
        return self._field(package, "Version")

    def dependencies(self, package: str, pattern: str) -> list[str]:
        """Those whose names begin with the regular expression."""
        names = re.findall(r"(?:^|, )([^\s,]+)", self._field(package, "Depends"))
        return [name for name in names if re.match(pattern, name)]

    def unpack(self, packages: list[str], root: Path) -> None:
        output_of("apt-get", *self._options, "download", *packages, cwd=self._directory)
        for deb in self._directory.glob("*.deb"):
            output_of("dpkg-deb", "--extract", deb, root)
            deb.unlink()
