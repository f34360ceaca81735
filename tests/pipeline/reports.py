"""Running `cmwatch analyze` and reading its JSON."""
import json

from support import DATA, cmwatch

LOGS = DATA / "kernel-log"
TRACES = DATA / "ftrace"


def analyze(*arguments, **options):
    return json.loads(cmwatch("analyze", "--format", "json", *arguments, **options).stdout)


def findings(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]


def save(directory, content, name="input"):
    path = directory / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
