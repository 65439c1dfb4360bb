"""Tiny models, and the round trip that the conversion tests share."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from assay.formats.onnx_export import export_onnx, model_from_document, structural_difference
from assay.formats.onnx_export.constants import ConstantFiles
from assay.formats.onnx_file import open_model
from assay.formats.onnx_import import Conversion, convert_onnx
from assay.formats.onnx_import.request import GRAPH_FILE
from assay.formats.private_values import PrivateValues
from assay.onnx_walk import all_tensors
from assay.protocol.bundle import Bundle, read_bundle
from assay.protocol.workload import load_workload
from assay.rules.check import check_bundle

node = helper.make_node


def value(name, shape=(2,), kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def tensor(name, elements, dtype=np.float32):
    return numpy_helper.from_array(np.array(elements, dtype), name)


def constant(name, elements, dtype=np.float32):
    return node("Constant", [], [name], value=tensor("", elements, dtype))


def sparse(name, elements, indices, shape):
    return helper.make_sparse_tensor(tensor(name, elements), tensor("", indices, np.int64), shape)


def model(
    nodes, initializers=(), *, inputs=None, outputs=None, opset=21, domains=(), functions=(), ir=10, **graph
):
    """Unless told otherwise, from x to y, both float[2]."""
    inputs = [value("x")] if inputs is None else inputs
    body = helper.make_graph(nodes, "g", inputs, outputs or [value("y")], initializers, **graph)
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(body, opset_imports=opsets, functions=functions, ir_version=ir)


def function(name, inputs, nodes, **more):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs, ["out"], nodes, opsets, **more)


def referring(made, name, reference, kind):
    made.attribute.add(name=name, ref_attr_name=reference, type=kind)
    return made


def branch(nodes, initializers=(), output="r", **more):
    return helper.make_graph(nodes, "branch", [], [value(output)], initializers, **more)


def choice(first, second, before=(), initializers=()):
    """y is `first` or `second`, by the input c."""
    inputs = [value("x"), value("c", (), TensorProto.BOOL)]
    return model(
        [*before, node("If", ["c"], ["y"], then_branch=first, else_branch=second)],
        initializers,
        inputs=inputs,
    )


def saved(proto, folder, name="model.onnx"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(proto.SerializeToString())
    return open_model(folder / name)


def convert(proto, folder, **options):
    return convert_onnx(saved(proto, folder), name="m", **options)


def graph_of(conversion):
    return json.loads(conversion.bundle.objects[GRAPH_FILE])


def ports(conversion):
    return {
        name: port["type"] for name, port in conversion.bundle.request["functions"]["main"]["weights"].items()
    }


def publishable(conversion):
    """All that may reach a store or a log."""
    objects = [data for name, data in conversion.bundle.objects.items() if name not in conversion.withheld]
    return b"\n".join([json.dumps([conversion.bundle.request, conversion.warnings]).encode(), *objects])


def run(proto, **inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    source = str(proto) if isinstance(proto, Path) else proto.SerializeToString()
    return [
        np.asarray(output).tolist()
        for output in onnxruntime.InferenceSession(source, options).run(None, inputs)
    ]


@dataclass
class Trip:
    conversion: Conversion
    bundle: Bundle
    bare: onnx.ModelProto
    """Exported from the documents and the weights alone, without the source's outline."""

    def run_document(self, **inputs):
        """Run the graph document as it stands, the way a reader who knows nothing of the import would."""
        workload = load_workload(self.bundle)
        main = workload.request.functions["main"]
        proto = model_from_document(workload.graphs[main.body.graph], workload.request.operators)
        for held in all_tensors(proto):
            ConstantFiles(workload, main.body).load(held)
        local = PrivateValues(self.bundle.private)
        weights = {
            main.body.graph_weight(port): local.find(f"weights.{port}").value() for port in main.weights
        }
        return run(proto, **inputs, **weights)


def round_trip(proto, folder, **options):
    """Import and export, and require a valid bundle, no structural difference and the same bytes again."""
    source = saved(proto, folder)
    conversion = convert_onnx(source, name="m", **options)
    assert structural_difference(source, conversion) is None
    conversion.write(folder / "bundle")
    bundle = read_bundle(folder / "bundle")
    errors = [finding for finding in check_bundle(bundle).findings if finding.severity == "error"]
    assert not errors, errors
    export_onnx(bundle, folder / "again.onnx")
    assert (folder / "again.onnx").read_bytes() == proto.SerializeToString()
    (bundle.private / "outline.pb").unlink()
    export_onnx(bundle, folder / "bare.onnx")
    return Trip(conversion, bundle, onnx.load(folder / "bare.onnx"))
