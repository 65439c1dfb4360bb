"""Find out which device really works. Call it in a sandbox: a broken driver can crash the process."""

from typing import Literal

import numpy as np
import onnx
import onnxruntime as ort

from assay.errors import AssayError, UsageError
from assay.runtime.session import CUDA, Session, Target
from assay.settings import Device

_PROBE = """
<ir_version: 8, opset_import: ["" : 18]>
probe (float[1,1,2,2] x) => (float[1,1,1,1] y) { y = Conv(x, x) }
"""


def choose_device(wanted: Device) -> tuple[Literal["cpu", "cuda"], str]:
    """The device to use, and the version of ONNX Runtime."""
    obstacle = "" if wanted == "cpu" else _obstacle_to_cuda()
    if wanted == "cuda" and obstacle:
        raise UsageError(f"The device cuda is not usable. {obstacle}")
    return "cpu" if wanted == "cpu" or obstacle else "cuda", ort.__version__


def _obstacle_to_cuda() -> str:
    if CUDA not in ort.get_available_providers():
        return "This is the CPU build of ONNX Runtime: uninstall onnxruntime, then install onnxruntime-gpu."
    try:
        # A convolution needs cuDNN as well as CUDA.
        session = Session(onnx.parser.parse_model(_PROBE).SerializeToString(), Target("cuda"))
        session.run({"x": np.ones((1, 1, 2, 2), np.float32)})
    except AssayError as error:
        return str(error)
    return ""
