"""Turn what a Torch call raises into an error that says where, and quotes no tensor's elements."""

import re
import traceback

import torch

from assay.errors import AssayError, InvalidModelError, RunError, UnsupportedModelError
from assay.runtime.engines.torch.calls import SOURCE_FILE

# The complaints of Python's and Torch's argument parsers, which hold only names and types.
_MISFIT = re.compile(
    r"got an unexpected keyword argument ['\"]\w+['\"]"
    r"|got multiple values for argument ['\"]\w+['\"]"
    r"|missing \d+ required [a-z-]+ arguments?: (?:['\"]\w+['\"](?:,? and |, )?)+"
    r"|is missing value for argument '\w+'"
    r"|received an invalid combination of arguments"
    r"|argument '\w+'(?: \(position \d+\))? must be [A-Za-z. ]+, not [A-Za-z.]+"
    r"|unbound method [\w.]+\(\) needs an argument"
)
_NO_KERNEL = re.compile(r"not implemented for '[A-Za-z]\w*'")


def call_failure(error: BaseException, place: str, given: str) -> AssayError:
    """`place` names the node, and `given` lists the types of its tensors."""
    if isinstance(error, AssayError):
        return type(error)(f"At {place}: {error}")
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == SOURCE_FILE]
    place += f", line {lines[-1]} of its source" if lines else ""
    if isinstance(error, ModuleNotFoundError):
        return UnsupportedModelError(
            f"At {place}: the module {error.name} is not installed. Install its package, and pin it."
        )
    if isinstance(error, TypeError | RuntimeError) and (misfit := _MISFIT.search(str(error))):
        return InvalidModelError(
            f"At {place}: the arguments do not fit the callable ({misfit[0]}). "
            "Name each one as the callable does, with a value of the kind that it takes."
        )
    if isinstance(error, RuntimeError) and (lack := _NO_KERNEL.search(str(error))):
        return UnsupportedModelError(
            f"At {place}: the operator is {lack[0]} on the CPU in torch {torch.__version__}. "
            "Cast its arguments to another type."
        )
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error):
        return RunError(f"At {place}: Torch ran out of memory. Use smaller shapes or a larger machine.")
    return RunError(
        f"At {place}: the call raised {type(error).__name__} on {given or 'no tensors'}. "
        "Its text is withheld, since it may quote a private value. "
        "Check the node's arguments, shapes and indices."
    )
