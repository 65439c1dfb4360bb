"""The three ways to name a weight: PORT, /weights/SLOT and /functions/FUNCTION/weights/PORT."""

from typing import NamedTuple

from assay.protocol.findings import Place
from assay.protocol.model.request import Request
from assay.protocol.model.values import WeightPort


class Weight(NamedTuple):
    function: str | None
    """None for a slot."""
    name: str

    @property
    def at(self) -> Place:
        return (
            ("weights", self.name)
            if self.function is None
            else ("functions", self.function, "weights", self.name)
        )

    def __str__(self) -> str:
        return "".join(f"/{part}" for part in self.at)

    def declaration(self, request: Request) -> WeightPort | None:
        if self.function is None:
            return request.weights.get(self.name)
        owner = request.functions.get(self.function)
        return owner.weights.get(self.name) if owner else None


def parse_weight(reference: str, function: str = "") -> Weight:
    """A short name is a port of `function`."""
    match reference.split("/"):
        case ["", "weights", slot]:
            return Weight(None, slot)
        case ["", "functions", owner, "weights", port]:
            return Weight(owner, port)
        case _:
            return Weight(function, reference)
