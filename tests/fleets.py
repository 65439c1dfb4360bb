"""Tiny models, and the files that lie beside them in a fleet."""

import io
import tarfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

X = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
DOUBLE = "(float[N,3] x) => (float[N,3] y) { y = Add(x, x) }"
ENDLESS = """(float[N,3] x) => (float[N,3] y) {
    forever = Constant<value = int64 {9223372036854775807}>()
    y = Loop(forever, , x) <body = step (int64 i, bool go, float[N,3] a) => (bool on, float[N,3] b) {
        on = Identity(go)
        b = Neg(a)
    }>
}"""


def model(text=DOUBLE, *, opset=21, ir_version=10, imports="", **weights):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>'
    parsed = onnx.parser.parse_model(f"{header} graph {text}")
    parsed.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in weights.items())
    return parsed


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str):
        content = content.encode()
    path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return path


def save(folder, proto=None, *, name="model.onnx", **samples):
    """A model, and a samples.npz of the keyword arguments if there are any."""
    path = write(folder / name, model() if proto is None else proto)
    if samples:
        np.savez(folder / "samples.npz", **samples)
    return path


def save_with_data(folder, proto, location="weights/all.bin"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(proto, folder / "model.onnx", save_as_external_data=True, location=location, size_threshold=0)
    return folder / "model.onnx"


def save_ort(path, proto=None):
    """The model in ONNX Runtime's own format, as ONNX Runtime writes it."""
    import onnxruntime

    path.parent.mkdir(parents=True, exist_ok=True)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession((proto or model()).SerializeToString(), options, ["CPUExecutionProvider"])
    return path


def data_set(folder, inputs=(), outputs=(), number=0):
    """A zoo test_data_set. A value is an array, a (name, array) pair, or an ONNX message."""
    for side, values in (("input", inputs), ("output", outputs)):
        for index, value in enumerate(values):
            if isinstance(value, tuple):
                value = numpy_helper.from_array(value[1], value[0])
            elif isinstance(value, np.ndarray):
                value = numpy_helper.from_array(value)
            write(folder / f"test_data_set_{number}" / f"{side}_{index}.pb", value)


def tar_gz(members):
    """The bytes of an archive. A member is bytes, or a Path for a link to it."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, Path):
                info.type, info.linkname, content = tarfile.SYMTYPE, str(content), b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def files_of(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def upload(minio, url, folder):
    bucket, _, prefix = url.removeprefix("s3://").partition("/")
    for name, content in files_of(folder).items():
        minio.client.put_object(Bucket=bucket, Key=f"{prefix}/{name}", Body=content)
