"""The ports of the request's one function, and what the request must say about their types."""

from dataclasses import dataclass

from assay.formats.onnx_import.graph_document import WrittenGraph
from assay.formats.onnx_import.literals import Json
from assay.formats.onnx_import.names import assign_ids
from assay.formats.onnx_import.source_form import TypeText

FUNCTION = "main"
TYPE_EXTENSION = "onnx_type"
UNKNOWN_TYPE = "port_types"


@dataclass(frozen=True)
class Port:
    name: str
    type: TypeText

    @property
    def is_unknown(self) -> bool:
        """Whether the model leaves out the rank of a tensor, or the whole type."""
        return isinstance(self.type, dict) and self.type.get("proto", "?") == "?"

    @property
    def is_container(self) -> bool:
        return isinstance(self.type, dict) and not self.is_unknown

    @property
    def type_fact(self) -> str | Json:
        if self.is_unknown:
            return {"unknown": UNKNOWN_TYPE}
        if self.is_container:
            return {"kind": "extension", "extension": TYPE_EXTENSION, "payload": self.type}
        return self.type


@dataclass(frozen=True)
class Interface:
    """Ports by the graph's names for them."""

    inputs: dict[str, Port]
    outputs: dict[str, Port]
    weights: dict[str, Port]

    @classmethod
    def of(cls, written: WrittenGraph) -> "Interface":
        graph = written.document["graph"]
        ports = _ports(graph["inputs"], "input")
        weights = {weight.graph_input: ports.pop(weight.graph_input) for weight in written.weights}
        return cls(ports, _ports(graph["outputs"], "output"), weights)

    def unknown_types(self) -> list[str]:
        """Pointers to the types that are not known, sorted. An Id needs no escape in one."""
        start = f"/functions/{FUNCTION}"
        pointers = [f"{start}/inputs/{port.name}/type" for port in self.inputs.values() if port.is_unknown]
        pointers += [f"{start}/outputs/{port.name}" for port in self.outputs.values() if port.is_unknown]
        return sorted(pointers)

    def has_containers(self) -> bool:
        return any(port.is_container for port in (*self.inputs.values(), *self.outputs.values()))


def _ports(values: list[Json], fallback: str) -> dict[str, Port]:
    ids = assign_ids((value["name"] for value in values), fallback)
    return {value["name"]: Port(ids[value["name"]], value["type"]) for value in values}
