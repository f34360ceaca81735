"""Checks that each part of the product includes only the parts below it."""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOPS = ("agent/", "exporters/", "probes/")
BASE = ("probes/events/", "probes/common/")
TRACED = (*BASE, "probes/runtime/")
MODEL = ("probes/events/", "agent/model/")
BELOW_CLI = ("probes/", "exporters/", "agent/model/", "agent/sources/", "agent/analysis/", "agent/facts/",
             "agent/report/")
TRACKERS = tuple(f"agent/analysis/{topic}/" for topic in ("cm", "qp", "port", "destroy", "log"))
# Besides its own files. The first directory that fits counts.
MAY_INCLUDE: dict[str, tuple[str, ...]] = {
    "probes/events/": (),
    "probes/common/": (),
    "probes/runtime/": BASE,
    "probes/engine/": TRACED,
    "probes/preload/": TRACED,
    "probes/signals/": ("probes/events/",),
    "probes/dialects/": ("probes/events/",),
    "probes/kernel/": (*BASE, "probes/signals/", "probes/dialects/"),
    "agent/model/": ("probes/events/",),
    "exporters/": (*BASE, "agent/model/"),
    "agent/sources/": ("probes/",),
    "agent/health/act.": MODEL,
    "agent/health/": (*BASE, "agent/model/", "agent/sources/agents/"),
    "agent/facts/": MODEL,
    "agent/judge/": (*MODEL, "agent/facts/"),
    **dict.fromkeys(TRACKERS, (*MODEL, *TRACKERS, "agent/analysis/identity/", "agent/analysis/ledger.h",
                               "agent/analysis/sweep.h")),
    "agent/analysis/": (*MODEL, "agent/facts/", "agent/judge/", "agent/health/act.h"),
    "agent/report/": (*MODEL, "agent/facts/", "agent/judge/", "agent/health/act.h", "agent/analysis/"),
    "agent/daemon/": BELOW_CLI,
    "agent/prober/": (*BELOW_CLI, "agent/daemon/"),
    "agent/cli/": TOPS,
    "agent/plugin/": TOPS,
}


def violations(name: str, text: str) -> Iterator[str]:
    part = next((part for part in MAY_INCLUDE if name.startswith(part)), None)
    if part is None:
        yield f"{name}: its directory has no include rule"
        return
    for number, line in enumerate(text.splitlines(), 1):
        match = re.match(r'\s*#\s*include\s*([<"])(.*?)[>"]', line)
        if match is None:
            continue
        header = match[2]
        ours = header.startswith((*TOPS, "tests/"))
        if ".." in header or (ours and not header.startswith((part, *MAY_INCLUDE[part]))):
            yield f"{name}:{number}: {part} may not include {header}"


def main() -> int:
    files = sorted(file for top in TOPS for file in (ROOT / top).rglob("*") if file.suffix in (".c", ".cpp", ".h"))
    found = [line for file in files for line in violations(str(file.relative_to(ROOT)), file.read_text())]
    print("\n".join(found) or f"{len(files)} files follow the include rules")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
