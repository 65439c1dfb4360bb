"""Write small bundles to disk, with their samples."""

import io

import numpy as np
import safetensors.numpy

import assay
from assay.protocol.bundle import Bundle, write_bundle
from tests.rules.builders import bytes_file, document, graph, graph_request, node, request_for

NONE = {"source": {"kind": "none"}}
X = np.array([[1, -2, 3, 0.5], [4, 5, -6, 0]], np.float32)
W = (np.arange(16, dtype=np.float32).reshape(4, 4) - 7) / 4


def layer(x, w=W):
    """What `graph_request` computes."""
    return np.maximum(x @ w, 0)


def generated(generator, seed=0, **terms):
    return {"source": {"kind": "generated", "generator": generator, "version": "1", "seed": seed, **terms}}


def unary(operator="Identity", stated="float[N]", opset=18):
    """main(x) -> y, of one node."""
    return request_for(document(graph({"x": stated}, {"y": stated}, [node(operator, "x", "y")]), opset=opset))


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


class Draft:
    """A request whose declarations are all public, and its files."""

    def __init__(self, folder, request=None):
        self.folder, self.request, self.objects = folder, request or graph_request(), {}
        self.main = self.request["functions"]["main"]
        declarations = [self.request.get("weights", {}), self.request.get("state", {})]
        for function in self.request["functions"].values():
            declarations += [function["inputs"], function.get("weights", {})]
        for declaration in (each for group in declarations for each in group.values()):
            declaration.setdefault("private", False)

    def file(self, data, format="bytes/application/x-npy", role="sample", **source):
        name = f"file{len(self.request['files'])}"
        self.objects[name] = data if isinstance(data, bytes) else npy(data)
        self.request["files"][name] = bytes_file(self.objects[name], role, format)
        return {"source": {"kind": "file", "file": name, **source}}

    def checkpoint(self, **tensors):
        return self.file(safetensors.numpy.save(tensors), "bytes/application/x-safetensors")

    def constant(self, name, stated, array):
        source = self.file(array.tobytes(), "bytes/application/octet-stream", "model")["source"]
        self.request.setdefault("constants", {})[name] = {"type": stated, "source": source}
        return {"kind": "constant", "constant": name}

    def local(self, binding, content):
        """An array, or a container of them."""
        (self.folder / "private").mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez(self.folder / "private" / f"{binding}.npz", **content)
        else:
            np.save(self.folder / "private" / f"{binding}.npy", content)
        return {"source": {"kind": "local", "binding": binding}}

    def example(
        self, inputs, outputs=None, weights=None, *, name="one", entrypoint="run", state=None, **more
    ):
        """An array becomes a file. A reference gets a tight tolerance."""
        references = {
            port: self._binding(value) | {"tolerance": "max_abs <= 1e-5"}
            for port, value in (outputs or {}).items()
        }
        example = {"entrypoint": entrypoint, "outputs": references, **more}
        for part, values in {"inputs": inputs, "weights": weights, "state": state}.items():
            example[part] = {key: self._binding(value) for key, value in (values or {}).items()}
        self.request["examples"][name] = example
        return example

    def write(self):
        """The bundle is valid, so whatever a test sees comes from running it."""
        write_bundle(Bundle(self.request, self.objects), self.folder)
        report = assay.check(self.folder)
        assert report.valid, report.findings
        return self.folder

    def run(self, **settings):
        return assay.run(self.write(), settings=assay.Settings(device="cpu", **settings))

    def nightly(self):
        """The result of each example. The store is beside the bundle."""
        settings = assay.Settings(device="cpu", workers=1)
        (model,) = assay.nightly(self.write(), self.folder.parent / "store", settings=settings).models
        return {example.name: example for example in model.examples}

    def session(self, **arguments):
        return assay.Session(self.write(), **arguments)

    def _binding(self, value):
        return value if isinstance(value, dict) else self.file(value)
