"""tally.py RESULTS STAGE:STATUS:SECONDS... prints the summary of tests/run, and fails unless everything passed."""
import sys
from pathlib import Path
from xml.etree import ElementTree

REPORTS = {"unit": "unit.xml", "pipeline": "pipeline-*.xml", "lab": "lab-6.12.xml", "slow": "slow.xml",
           "tsan": "tsan.xml", "four-hosts": "four-hosts.xml", "matrix-four-hosts": "four-hosts.xml"}
REPORTS |= {f"{stage}-{kernel}": f"lab-{kernel}.xml"
            for stage in ("lab", "matrix") for kernel in ("5.10", "6.1", "6.12", "newest")}


def has_passed(case: ElementTree.Element) -> bool:
    """A test that was skipped or disabled has not."""
    return case.get("status") != "notrun" and not any(child.tag in ("failure", "error", "skipped") for child in case)


def count(results: Path, stage: str, succeeded: bool) -> tuple[int, list[str]]:
    """How many passed, and the names of those that did not. A stage that writes no report counts as one test."""
    if stage not in REPORTS:
        return (1, []) if succeeded else (0, [stage])
    try:
        cases = [case for path in results.glob(REPORTS[stage]) for case in ElementTree.parse(path).iter("testcase")]
    except (OSError, ElementTree.ParseError):
        cases = []
    failed = [f"{stage}: {case.get('classname')}.{case.get('name')}" for case in cases if not has_passed(case)]
    passed = len(cases) - len(failed)
    if not failed and not (succeeded and cases):
        failed = [f"{stage}: did not run to a clean end"]
    return passed, failed


def main(results: Path, outcomes: list[str]) -> int:
    total = 0
    failures = []
    print("\n== summary")
    for outcome in outcomes:
        stage, status, seconds = outcome.split(":")
        passed, failed = count(results, stage, status == "0")
        print(f"{stage:<18}{'FAILED' if failed else 'ok':<8}{passed:>4} of {passed + len(failed):<4}{seconds:>5} s")
        total += passed
        failures += failed
    for failure in failures:
        print("FAILED", failure)
    print(f"{total} passed, {len(failures)} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
