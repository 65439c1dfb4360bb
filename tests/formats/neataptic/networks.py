"""NeatapticTS files as their exporter writes them, each with the same network in numpy."""

import json

import numpy as np
import onnx
import onnxruntime as ort
from numpy.lib.stride_tricks import sliding_window_view

from assay.formats.neataptic.importer import repair
from assay.formats.neataptic.schema import parse_document

ACTIVATIONS = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Relu": lambda x: np.maximum(x, 0),
    "Softplus": lambda x: np.log1p(np.exp(x)),
    "Softsign": lambda x: x / (1 + abs(x)),
    "Selu": lambda x: 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x)),
    "Mish": lambda x: x * np.tanh(np.log1p(np.exp(x))),
    "Gelu": lambda x: x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
}
GEMM = {"alpha": 1.0, "beta": 1.0, "transB": 1}
_FORMS = {float: ("FLOAT", "f"), int: ("INT", "i"), str: ("STRING", "s"), list: ("INTS", "ints")}


def windows(images, kernel, strides, pads, fill):
    top, left, bottom, right = pads
    padded = np.pad(images, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    return sliding_window_view(padded, kernel, axis=(2, 3))[:, :, :: strides[0], :: strides[1]]


class Network:
    """Each method adds a layer to the file, and applies it to `values`, which has a row for each sample."""

    def __init__(self, width, *, batch=True, float16=False):
        self.random, self.batch, self.float16 = np.random.default_rng(5), batch, float16
        self.inputs, self.weights, self.nodes, self.metadata, self.layer = {}, [], [], {}, 0
        self.last, self.values = "input", self.input("input", width)

    def input(self, name, width):
        self.inputs[name] = self.random.uniform(-1, 1, (3 if self.batch else 1, width)).astype(np.float32)
        return self.inputs[name].astype(np.float64)

    def tensor(self, name, data_type, field, array):
        stored = {"name": name, "data_type": data_type, "dims": list(np.shape(array)), "float_data": []}
        self.weights.append(stored | {field: np.ravel(array).tolist()})
        return name

    def weight(self, name, *shape, mask=1):
        array = self.random.uniform(-1, 1, shape) * mask
        if not self.float16:
            return self.tensor(name, 1, "float_data", array), array
        self.tensor(name, 10, "int32_data", array.astype(np.float16).view(np.uint16))
        return self.node("Cast", f"cast_{name}_to_fp32", [name], f"{name}_fp32", to=1), array.astype(
            np.float16
        )

    def node(self, op_type, name, inputs, output, **settings):
        self.nodes.append({"op_type": op_type, "input": inputs, "output": [output], "name": name})
        for key, value in settings.items():
            kind, field = _FORMS[type(value)]
            self.nodes[-1].setdefault("attributes", []).append({"name": key, "type": kind, field: value})
        return output

    def activate(self, activation, name, source, output):
        settings = {"approximate": "tanh"} if activation == "Gelu" else {}
        return self.node(activation, name, [source], output, **settings)

    def _neurons(self, count, activation, suffix=""):
        tag, flat = f"{self.layer}{suffix}", self.values.reshape(len(self.values), -1)
        w, weights = self.weight(f"W{self.layer - 1}{suffix}", count, flat.shape[1])
        b, bias = self.weight(f"B{self.layer - 1}{suffix}", count)
        total = self.node("Gemm", f"gemm_l{tag}", [self.last, w, b], f"Gemm_{tag}", **GEMM)
        result = self.activate(activation, f"act_l{tag}", total, f"Layer_{tag}") if activation else total
        return result, ACTIVATIONS[activation or "Identity"](flat @ weights.T + bias)

    def dense(self, count, activation="Tanh"):
        self.layer += 1
        self.last, self.values = self._neurons(count, activation)
        return self

    def mixed(self, *activations):
        self.layer += 1
        names, values = zip(
            *(self._neurons(1, one, f"_n{n}") for n, one in enumerate(activations)), strict=True
        )
        self.node("Concat", f"concat_l{self.layer}", list(names), f"Layer_{self.layer}", axis=int(self.batch))
        self.last, self.values = f"Layer_{self.layer}", np.hstack(values)
        return self

    def recurrent(self, count):
        self.dense(count, None)
        number = self.layer
        state = "hidden_prev" if number == 1 else f"hidden_prev_l{number}"
        r, weights = self.weight(f"R{number - 1}", count, count, mask=np.eye(count))
        self.values = np.tanh(self.values + self.input(state, count) * np.diagonal(weights))
        before = self.node("Gemm", f"gemm_rec_l{number}", [state, r], f"Gemm_rec_{number}", **GEMM)
        total = self.node("Add", f"add_recurrent_l{number}", [self.last, before], f"RecurrentSum_{number}")
        self.last = self.activate("Tanh", f"act_l{number}", total, f"Layer_{number}")
        return self

    def _map(self, family, kernel, strides, pads, **fields):
        fields |= {"kernelHeight": kernel[0], "kernelWidth": kernel[1]}
        fields |= {"strideHeight": strides[0], "strideWidth": strides[1]}
        fields |= {
            k: v for k, v in zip(("padTop", "padLeft", "padBottom", "padRight"), pads, strict=True) if v
        }
        self.metadata.setdefault(f"{family}_layers", []).append(self.layer)
        self.metadata.setdefault(f"{family}_specs", []).append(fields)
        return {"kernel_shape": list(kernel), "strides": list(strides), "pads": list(pads)}

    def conv(self, image, channels, kernel, strides=(1, 1), pads=(0, 0, 0, 0)):
        self.layer += 1
        w, weights = self.weight(f"ConvW{self.layer - 1}", channels, image[0], *kernel)
        b, bias = self.weight(f"ConvB{self.layer - 1}", channels)
        patches = windows(self.values.reshape(-1, *image), kernel, strides, pads, 0)
        self.values = np.tanh(np.einsum("nchwij,ocij->nohw", patches, weights) + bias[:, None, None])
        keys = [side + axis for side in ("in", "out") for axis in ("Channels", "Height", "Width")]
        sizes = dict(zip(keys, (*image, *self.values.shape[1:]), strict=True))
        window = self._map("conv2d", kernel, strides, pads, layerIndex=self.layer, **sizes)
        total = self.node("Conv", f"conv_l{self.layer}", [self.last, w, b], f"Conv_{self.layer}", **window)
        self.last = self.activate("Tanh", f"act_conv_l{self.layer}", total, f"Layer_{self.layer}")
        return self

    def pool(self, kind, kernel, strides=(1, 1), pads=(0, 0, 0, 0), *, applied=True):
        """The exporter writes a pool that is not `applied`: its later layers keep the unpooled width."""
        if applied:
            reduce = np.nanmax if kind == "MaxPool" else np.nanmean
            self.values = reduce(windows(self.values, kernel, strides, pads, np.nan), axis=(4, 5))
        window = self._map("pool2d", kernel, strides, pads, afterLayerIndex=self.layer, type=kind)
        self.last = self.node(kind, f"pool_after_l{self.layer}", [self.last], f"Pool_{self.layer}", **window)
        return self

    def port(self, name, width):
        dims = [{"dim_param": "N"}] * self.batch + [{"dim_value": width}]
        return {"name": name, "type": {"tensor_type": {"elem_type": 1, "shape": {"dim": dims}}}}

    def document(self):
        graph = {
            "inputs": [self.port(name, array.shape[1]) for name, array in self.inputs.items()],
            "outputs": [self.port("output", self.values[0].size)],
            "initializer": self.weights,
            "node": self.nodes,
        }
        properties = [{"key": key, "value": json.dumps(value)} for key, value in self.metadata.items()]
        return {"graph": graph} | ({"metadata_props": properties} if properties else {})

    def text(self):
        return json.dumps(self.document())

    def samples(self):
        arrays = self.inputs | {"output": self.values.reshape(len(self.values), -1).astype(np.float32)}
        return {name: array if self.batch else array[0] for name, array in arrays.items()}


LAYOUTS = {
    "dense": lambda **form: Network(3, **form).dense(4).dense(2, "Sigmoid"),
    "no last activation": lambda **form: Network(3, **form).dense(4, "Relu").dense(2, None),
    "every activation": lambda **form: Network(3, **form).mixed(*ACTIVATIONS).dense(2, "Gelu"),
    "mixed last": lambda **form: Network(3, **form).dense(2).mixed("Relu", "Tanh"),
    "recurrent": lambda **form: Network(3, **form).recurrent(4).dense(3).recurrent(2).dense(1),
    "convolution": lambda **form: (
        Network(40, **form).conv((2, 4, 5), 3, (2, 3), (2, 1), (1, 0, 0, 2)).dense(2)
    ),
    "convolution last": lambda **form: Network(3, **form).dense(12).conv((1, 3, 4), 2, (2, 2)),
    "other image": lambda **form: Network(20, **form).conv((1, 4, 5), 2, (2, 2)).conv((1, 6, 4), 1, (3, 2)),
    "pools": lambda **form: (
        Network(36, **form)
        .conv((1, 6, 6), 2, (2, 2))
        .pool("MaxPool", (2, 2), (2, 1))
        .conv((2, 2, 4), 2, (1, 2))
        .pool("AveragePool", (2, 2), pads=(0, 1, 1, 0))
        .mixed("Relu", "Tanh")
    ),
}


def repaired(document):
    return repair(parse_document(json.dumps(document).encode(), "model.json"))


def outputs_of(model, inputs):
    onnx.checker.check_model(model, full_check=True)
    return ort.InferenceSession(model.SerializeToString()).run(None, inputs)[0]


def assert_computes(model, network, tolerance=1e-5):
    inputs = network.samples()
    expected = inputs.pop("output")
    np.testing.assert_allclose(outputs_of(model, inputs), expected, rtol=0, atol=tolerance, strict=True)
