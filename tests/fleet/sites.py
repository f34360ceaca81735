"""The cluster of a simulated job: what its hosts, devices, ports and jobs are called, and what its clocks say."""
import random

BOOTED = 1_772_600_000
SCHEDULERS = {"slurm": 4, "pbs": 2, "pods": 2, "none": 1}
JOB_ID = "4711"


def host_name(host: int) -> str:
    return f"gpu-{host:03}"


def socket_address(host: int) -> str:
    """On the network that NCCL's sockets use."""
    return f"10.100.{host // 250}.{host % 250 + 1}"


class Site:
    """The job has hosts 0 to `hosts` - 1. Two more run other jobs, and in some sites are on a fabric of their own."""

    def __init__(self, hosts: int, rails: int, dice: random.Random, needs_roce: bool = False) -> None:
        self.hosts = hosts
        self.rails = rails
        self.is_infiniband = dice.random() < 0.4 and not needs_roce
        self.is_bonded = not self.is_infiniband and dice.random() < 0.25  # two ranks then share a device
        self.scheduler = dice.choices(list(SCHEDULERS), list(SCHEDULERS.values()))[0]
        self.counts_retries = dice.random() < 0.5  # most releases of mlx5 count only errors and ACK timeouts
        self.strangers = [hosts, hosts + 1] * (dice.random() < 0.4)
        self.reuses_addresses = dice.random() < 0.5
        self._names = self._draw_names(dice)
        self._lids = dice.sample(range(1, 40_000), (hosts + 2) * rails)
        self.skews = self._draw_skews(dice)
        self.twins = dict(zip(self.strangers, dice.sample(range(hosts), 2))) if self.reuses_addresses else {}

    def _draw_names(self, dice: random.Random) -> list[list[str]]:
        prefix = "mlx5_bond_" if self.is_bonded else "mlx5_"
        style = dice.choice(["equal", "equal", "shifted", "shuffled", "by slot"])
        names = []
        for host in range(self.hosts + 2):
            numbers = [rail + 2 * (style == "shifted" and host % 2) for rail in range(self.rails)]
            if style == "shuffled":
                dice.shuffle(numbers)
            by_slot = style == "by slot" and host % 3 == 0
            names.append([f"{'ib' if self.is_infiniband else 'roce'}p{24 + 16 * number}s0" if by_slot else
                          f"{prefix}{number}" for number in numbers])
        return names

    def _draw_skews(self, dice: random.Random) -> list[float]:
        skews = [dice.uniform(-1, 1) for _ in range(self.hosts + 2)]
        trouble = dice.choices(["none", "minutes", "zone"], [6, 3, 1])[0]
        for host in dice.sample(range(self.hosts), max(1, self.hosts // 5)) if trouble != "none" else []:
            skews[host] += dice.choice([-1, 1]) * (dice.uniform(60, 600) if trouble == "minutes" else
                                                   3600 * dice.randint(1, 8))
        return skews

    def device(self, host: int, rail: int) -> str:
        return self._names[host][rail]

    def lid(self, host: int, rail: int) -> int:
        return self._lids[self.twins.get(host, host) * self.rails + rail]

    def address(self, host: int, rail: int) -> str:
        host = self.twins.get(host, host)
        return f"lid-{self.lid(host, rail)}" if self.is_infiniband else f"10.{rail}.{host // 250}.{host % 250 + 1}"

    def workload(self, host: int, is_other: bool = False) -> str:
        """Of the job, or of another."""
        return {"slurm": f"slurm:{4690 if is_other else JOB_ID}", "pbs": "unit:pbs.service", "none": "",
                "pods": f"pod:ml/{'eval' if is_other else 'train'}-{host}"}[self.scheduler]
