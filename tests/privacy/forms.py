"""Every form in which a model, a bundle or an archive can hold private values."""

import hashlib
import io
import json
import tarfile
import zipfile

import numpy as np
from onnx import helper, numpy_helper, parser

import assay
from tests import fleets
from tests.formats.neataptic.networks import Network

PRODUCT = "(float[N,3] x) => (float[N,4] y) { y = MatMul(x, w) }"
ML = ', "ai.onnx.ml" : 3'


def listed(values):
    return ", ".join(map(json.dumps, np.ravel(values).tolist()))


def initializer(marks, label):
    return fleets.model(PRODUCT, w=marks.numbers(label, 3, 4))


def constant(marks, label):
    values = listed(marks.numbers(label, 3, 4))
    return fleets.model(PRODUCT.replace("{", f"{{ w = Constant<value = float[3,4] {{{values}}}>()", 1))


def subgraph(marks, label):
    branches = [
        f"{side} () => (float[N,4] out) <float[3,4] w = {{{listed(marks.numbers(label, 3, 4))}}}> "
        "{ out = MatMul(x, w) }"
        for side in ("yes", "no")
    ]
    return fleets.model(
        "(float[N,3] x) => (float[N,4] y) { go = Constant<value = bool {1}>() "
        f"y = If(go) <then_branch = {branches[0]}, else_branch = {branches[1]}> }}"
    )


def _calling(call, function):
    proto = fleets.model(
        f"(float[N,3] x) => (float[N,4] y) {{ y = local.{call}(x) }}", imports=', "local" : 1'
    )
    proto.functions.append(parser.parse_function(f'<domain: "local", opset_import: ["" : 21]> {function}'))
    return proto


def function(marks, label):
    held = f"w = Constant<value = float[3,4] {{{listed(marks.numbers(label, 3, 4))}}}>()"
    return _calling("F", f"F (x) => (y) {{ {held} y = MatMul(x, w) }}")


def function_attribute(marks, label):
    """As a tensor of over 256 elements, it goes to a bundle's constants.bin."""
    body = "t = Constant<value: tensor = @w>() w = ReduceMean<keepdims = 0>(t, last) y = MatMul(x, w)"
    proto = _calling("F", f"F <w> (x) => (y) {{ last = Constant<value_ints = [2]>() {body} }}")
    table = numpy_helper.from_array(marks.numbers(label, 3, 4, 22))
    proto.graph.node[0].attribute.append(helper.make_attribute("w", table))
    return proto


def sparse(marks, label):
    proto, values = fleets.model(PRODUCT), numpy_helper.from_array(marks.numbers(label, 12), "w")
    indices = numpy_helper.from_array(np.arange(12, dtype=np.int64))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3, 4]))
    return proto


def linear(marks, label):
    node = f"ai.onnx.ml.LinearRegressor<targets = 4, coefficients = [{listed(marks.numbers(label, 12))}]>"
    return fleets.model(f"(float[N,3] x) => (float[N,4] y) {{ y = {node}(x) }}", imports=ML)


def tree(marks, label):
    node = f"""ai.onnx.ml.TreeEnsembleRegressor<
        n_targets = 1, nodes_treeids = [0, 0, 0], nodes_nodeids = [0, 1, 2], nodes_featureids = [1, 0, 0],
        nodes_modes = ["BRANCH_LEQ", "LEAF", "LEAF"], nodes_values = [{listed(marks.numbers(label, 3))}],
        nodes_truenodeids = [1, 0, 0], nodes_falsenodeids = [2, 0, 0], target_treeids = [0, 0],
        target_nodeids = [1, 2], target_ids = [0, 0], target_weights = [{listed(marks.numbers(label, 2))}]>"""
    return fleets.model(f"(float[4,3] x) => (float[4,1] y) {{ y = {node}(x) }}", imports=ML)


def vocabulary(marks, label):
    words = listed(marks.words(label, 3))
    node = f"ai.onnx.ml.LabelEncoder<keys_strings = [{words}], values_int64s = [1, 2, 3]>"
    return fleets.model(f"(string[4] x) => (int64[4] y) {{ y = {node}(x) }}", imports=ML)


def gather(marks, label):
    return fleets.model("(int64[N] x) => (float[N,4] y) { y = Gather(w, x) }", w=marks.numbers(label, 20, 4))


def save_lookup(folder, marks, label):
    """Its references are rows of its table."""
    proto, rows = gather(marks, label), np.arange(3, 9)
    return fleets.save(folder, proto, x=rows, y=numpy_helper.to_array(proto.graph.initializer[0])[rows])


def publish_reference(bundle, source):
    """As a person might, who took the reference for a sample like any other."""
    np.save(buffer := io.BytesIO(), np.load(source.parent / "samples.npz")["y"])
    add_object(bundle, "y.npy", buffer.getvalue(), role="sample", format="bytes/application/x-npy")
    public = {"kind": "file", "file": "y.npy"}
    edit_request(
        bundle, lambda request: request["examples"]["samples.npz"]["outputs"]["y"].update(source=public)
    )


IN_TENSORS = (initializer, constant, subgraph, function, sparse, gather)
IN_ATTRIBUTES = (function_attribute, linear, tree, vocabulary)


def save_models(folder, marks):
    """The path of each model, by the label of its marks."""
    paths = {
        form.__name__: fleets.save(folder / form.__name__, form(marks, form.__name__))
        for form in (*IN_TENSORS, *IN_ATTRIBUTES)
    }
    paths["external"] = fleets.save_with_data(folder / "external", initializer(marks, "external"))
    paths["lookup"] = save_lookup(folder / "lookup", marks, "lookup")
    paths["leaves"] = fleets.save(folder / "leaves", tree(marks, "leaves"), x=np.ones((4, 3), np.float32))
    network = Network(3).dense(4, "Identity")
    network.weights[0]["float_data"] = marks.numbers("neataptic", 12).tolist()
    paths["neataptic"] = fleets.write(folder / "neataptic" / "model.json", json.dumps(network.document()))
    return paths


def save_original(folder, marks, label):
    """A model with samples that a nightly would store, were it to find them."""
    x = marks.numbers(label, 2, 3)
    return fleets.save(folder, x=x, y=2 * x)


def bundle_of(proto, folder, **settings):
    source = fleets.save(folder.parent / ".git" / folder.name, proto)
    assay.import_model(source, folder, settings=assay.Settings(**settings))
    source.unlink()
    return folder


def edit_request(bundle, change):
    request = json.loads((bundle / "workload.json").read_text())
    change(request)
    fleets.write(bundle / "workload.json", json.dumps(request))


def add_object(bundle, name, data, **stated):
    fleets.write(bundle / "objects" / name, data)
    stated |= {"size_bytes": len(data), "digest": f"sha256:{hashlib.sha256(data).hexdigest()}"}
    edit_request(bundle, lambda request: request["files"].update({name: stated}))


def write_graph_inline(bundle):
    """As a person might: in the request, and with no sign of an import."""
    graph = json.loads((bundle / "objects/graph.json").read_text()) | {
        "producer": {"name": "me", "version": "1"}
    }
    (bundle / "objects/graph.json").unlink()

    def change(request):
        request["files"]["graph.json"] = {"role": "model", "format": "json", "content": graph}
        request["source"]["configuration"]["values"] = {}
        del request["knowledge"]
        for example in request["examples"].values():
            del example["note"]

    edit_request(bundle, change)
    return bundle


def attach_source(bundle, proto):
    add_object(
        bundle, "source.onnx", proto.SerializeToString(), role="model", format="onnx/ModelProto@1.24.0"
    )

    def change(request):
        request["functions"]["main"]["body"]["source"] = "source.onnx"
        del request["knowledge"]

    edit_request(bundle, change)
    return bundle


def packed(members, form):
    """`form` is zip, tar, or a compression of tar such as gz."""
    buffer = io.BytesIO()
    if form == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in members.items():
                archive.writestr(name, data)
    else:
        with tarfile.open(fileobj=buffer, mode=f"w:{form.removeprefix('tar')}") as archive:
            for name, data in members.items():
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def under(prefix, files):
    return {prefix + name: data for name, data in files.items()}
