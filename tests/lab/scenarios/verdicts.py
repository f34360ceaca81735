"""What every scenario of a diagnosis asserts: the blame, the owner, no other blame, the end, and the same offline."""
import json
from datetime import datetime

from support import cmwatch, wait_for

IDENTITY = "blame", "cause", "device", "peer"


def identity(fault):
    return tuple(fault.get(member) or None for member in IDENTITY)


def logged_at(line):
    return datetime.fromisoformat(line["time"]).timestamp()


def analyzed(*recordings):
    return json.loads(cmwatch("analyze", "--format", "json", *recordings).stdout)


class Verdicts:
    """The faults that an agent opens from now on."""

    def __init__(self, agent):
        self._agent = agent
        self._earlier = {kind: len(agent.findings(kind)) for kind in ("fault", "fault_end")}
        self._expected = []

    def _lines(self, kind):
        return self._agent.findings(kind)[self._earlier[kind]:]

    def opened(self):
        return self._lines("fault")

    def expect(self, blame, cause, owners=None, by=None, **where):
        """Waits for a fault, and returns it as `status` shows it. `by` is the wall time by which it is to be known."""
        def matching(faults):
            wanted = {"blame": blame, "cause": cause, **where}
            return [fault for fault in faults if wanted.items() <= fault.items()]

        (line,) = wait_for(lambda: matching(self.opened()), describe=self._agent.log)
        self._expected.append(identity(line))
        assert by is None or logged_at(line) <= by, f"known {logged_at(line) - by:.2f} s late"
        (fault,) = matching(self._agent.status()["faults"])
        assert fault["end"] is None and fault["summary"] and fault["next_check"] and fault["evidence"]
        assert owners is None or set(fault["owners"]) == set(owners)
        return fault

    def assert_over(self, timeout=25):
        """Each expected fault has ended, sooner than mere silence would end it, and there has been no other."""
        def ended():
            return sorted(map(identity, self._lines("fault_end")), key=str) == sorted(self._expected, key=str)

        wait_for(ended, timeout, self._agent.log)
        assert list(map(identity, self.opened())) == self._expected
        assert self._agent.metrics().by("rdma_cm_faults_active", "cause") == {}


def assert_faults_replay(agent):
    """Stops the agent. Its recording gives the faults that it logged, and the same ends. Returns them."""
    agent.stop()
    report = analyzed(agent.state / "traces")
    offline = report["faults"]
    print("replayed:", json.dumps([report["losses"], offline]))
    for kind, faults in ("fault", offline), ("fault_end", [fault for fault in offline if fault["end"] is not None]):
        assert sorted(map(identity, faults), key=str) == sorted(map(identity, agent.findings(kind)), key=str)
    return offline
