"""Write an imported model's examples, with each sample as a public file or a local value."""

from collections.abc import Mapping, Sequence

from assay.errors import ConversionError
from assay.formats.onnx_import.escaped_text import escape_name
from assay.formats.onnx_import.interface import FUNCTION, Interface, Port
from assay.formats.onnx_import.literals import Json
from assay.formats.onnx_import.names import Namespace
from assay.formats.onnx_import.request import Files
from assay.formats.origins.models import Origins
from assay.formats.tensor_files import NPY, encode_value
from assay.formats.values import Example, Value

SAMPLES_BINDING = "samples"
MADE_UP_NOTE = "The inputs are made up."


class ExampleWriter:
    def __init__(
        self,
        interface: Interface,
        files: Files,
        *,
        public: bool,
        public_weights: bool,
        escaped: bool,
        origins: Origins | None,
    ) -> None:
        """`origins` tells the references that hold private weights. None when the weights are public."""
        self._origins = origins
        self._interface = interface
        self._files = files
        self._public = public
        self._public_weights = public_weights
        self._escaped = escaped
        self._keys = Namespace(any_case=True)
        self.local_values: dict[str, Value] = {}

    def write(self, examples: Sequence[Example], weights: Json) -> Json:
        """`weights` is the source of all weights. With no samples, one example still binds it."""
        names = Namespace()
        written = {}
        for example in examples or [Example("weights", {})]:
            name = names.claim(example.name, "example")
            written[name] = self._example(name, example, weights)
        return written

    def _example(self, name: str, example: Example, weights: Json) -> Json:
        interface = self._interface
        inputs: Json = {port.name: {"source": {"kind": "none"}} for port in interface.inputs.values()}
        bound: Json = {"*": {"source": weights}} if interface.weights else {}
        for key, value in example.inputs.items():
            if weight := interface.weights.get(self._spelled(key)):
                public = self._public and self._public_weights
                bound[weight.name] = self._binding(f"{name}.{weight.name}", value, public)
            else:
                port = self._port(interface.inputs, key, example, "input")
                inputs[port.name] = self._binding(f"{name}.{port.name}", value, self._public)
        outputs = {}
        private = self._origins.holding_weights(example, {}) if self._origins and self._public else ()
        for key, value in example.references.items():
            port = self._port(interface.outputs, key, example, "output")
            outputs[port.name] = self._binding(
                f"{name}.{port.name}", value, self._public and key not in private
            )
            if tolerance := example.tolerances.get(key):
                outputs[port.name]["tolerance"] = tolerance
        note = MADE_UP_NOTE if example.made_up else ""
        optional = {"weights": bound, "outputs": outputs, "note": note}
        return {"entrypoint": FUNCTION, "inputs": inputs} | {
            key: part for key, part in optional.items() if part
        }

    def _spelled(self, key: str) -> str:
        return escape_name(key) if self._escaped else key

    def _port(self, ports: Mapping[str, Port], key: str, example: Example, side: str) -> Port:
        if (port := ports.get(self._spelled(key))) is None:
            raise ConversionError(
                f"The example {example.name!r} has a value for {key!r}, which is no {side} of the model. "
                "Remove or rename it."
            )
        return port

    def _binding(self, stem: str, value: Value, public: bool) -> Json:
        if not public:
            key = self._keys.claim(stem, "sample")
            self.local_values[key] = value
            return {"source": {"kind": "local", "binding": f"{SAMPLES_BINDING}.{key}"}}
        encoded = encode_value(value)
        name = self._keys.claim(stem, "sample", ".npy" if encoded.format == NPY else ".pb")
        return {
            "source": {"kind": "file", "file": self._files.add(name, "sample", encoded.format, encoded.data)}
        }
