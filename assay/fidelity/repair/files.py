"""Write a spliced model: for a trial beside weights that all trials share, and in the end on its own."""

from pathlib import Path

import onnx

from assay.fidelity.repair.graphs import Graphs
from assay.fidelity.repair.splicing import OF_THE_BASELINE
from assay.formats.external_data import is_external, slice_of
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_export.model_file import write_model
from assay.formats.onnx_file import OnnxModel, open_model
from assay.formats.onnx_import.conversion import replacing
from assay.formats.onnx_import.tensor_data import load_external, stored_tensor
from assay.formats.safetensors_file import StoredValue
from assay.onnx_walk import all_tensors
from assay.protocol.hashing import digest_bytes

# Shape inference can read a tensor only in the model's own file.
_SMALL = 1024


def write_trial(graphs: Graphs, proto: onnx.ModelProto, path: Path) -> None:
    """Each large weight is copied to that folder when a trial first needs it."""
    for tensor in filter(is_external, all_tensors(proto)):
        part = slice_of(tensor)
        location = next(one for one in tensor.external_data if one.key == "location")
        is_theirs = location.value.startswith(OF_THE_BASELINE)
        location.value = location.value.removeprefix(OF_THE_BASELINE)
        model = graphs.baseline if is_theirs else graphs.candidate
        if part.length < _SMALL:
            load_external(model, tensor)
            continue
        name = digest_bytes(repr(part).encode())[-32:]
        if not (copy := path.with_name(name)).exists():
            with replacing(copy) as file:
                file.writelines(model.external_chunks(tensor))
        del tensor.external_data[:]
        for key, value in (("location", name), ("offset", 0), ("length", part.length)):
            tensor.external_data.add(key=key, value=str(value))
    path.write_bytes(proto.SerializeToString())


def write_alone(trial: Path, path: Path) -> None:
    """One file, or above 2 GiB two, of which the second has `.data` after the name."""
    model = open_model(trial)
    write_model(model.proto, _no_port, _Weights(model), path)


class _Weights(ConstantFiles):
    def __init__(self, model: OnnxModel) -> None:
        self._model = model

    def stored(self, tensor: onnx.TensorProto) -> StoredValue:
        source = onnx.TensorProto()
        source.CopyFrom(tensor)  # The writer changes the tensor before it reads the data.
        return stored_tensor(self._model, source)


def _no_port(name: str) -> StoredValue:
    raise KeyError(name)
