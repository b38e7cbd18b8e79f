"""How a training scheme's epochs are divided between its phases."""

from dataclasses import dataclass

from sonocad.studies.gss.model import GssNet


@dataclass(frozen=True)
class Phase:
    tasks: tuple[str, ...]
    epochs: int

    @property
    def name(self) -> str:
        return " and ".join(self.tasks)

    @property
    def cost(self) -> float:
        return self.epochs * (2.5 if "mask" in self.tasks else 1)


def plan_phases(*, network: GssNet, epochs: int, joint_share: float) -> list[Phase]:
    """Give the network's one or two phases `epochs` in all. Each gets at least one."""
    if len(network.phases) == 1:
        return [Phase(network.phases[0], epochs)]
    joint = max(1, min(round(epochs * joint_share), epochs - 1))
    return [Phase(network.phases[0], joint), Phase(network.phases[1], max(1, epochs - joint))]
