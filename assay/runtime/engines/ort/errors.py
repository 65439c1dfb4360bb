"""Turn ONNX Runtime's exceptions into a status and a sentence that a person can act on."""

import re
from collections.abc import Iterable

import onnx

from assay.errors import AssayError, InvalidModelError, RunError, UnsupportedHereError, UnsupportedModelError
from assay.formats.values import Value, tensors_of
from assay.outside_faults import memory_limit_fault

_LONGEST_REASON = 500

_NOISE = [
    r"\[ONNXRuntimeError\] : \d+ : \w+ : ",
    r"Load model from .*? failed:",
    # A source position, and a bare function's name before a label. What follows can name a tensor.
    r"\S*\.(?:cc|cpp|cu|h|hpp):\d+ \w+ (?=[A-Z][\w ]*: )",
    # A source position, and the C++ signature that follows it.
    r"\S*\.(?:cc|cpp|cu|h|hpp):\d+ (?:[^()\n]*?(?:::|\b[A-Z]\w+)[^()\n]*?\((?:[^()]|\([^()]*\))*\)(?: const)?"
    r"(?:::<lambda\([^()]*\)>)*(?: \[with [^\]]*\])?|\w+) ",
    r"Exception during initialization: ",
    r"This is an invalid model\. ",
]
_LACKS = re.compile(
    r"NOT_IMPLEMENTED|not (?:yet |currently )?(?:supported|implemented)|not currently registered"
    r"|Failed to find kernel",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|Failed to allocate|out of memory|_ALLOC_FAILED|Available memory of \d+ is smaller",
    re.IGNORECASE,
)
# On a device, the trial model and the CPU decide whose fault an error is. These texts add what a message may
# say when values are private, and they decide for a model that only the device can load.
_GPU_FAULT = re.compile(
    r"\b(?:CUDA|CUBLAS|CUDNN|CUDNN_FE|CUFFT|CURAND) failure -?\d+|\bCUDA error cudaError\w+"
    r"|\b(?:CUDA|CUBLAS|CUDNN|CUFFT|CURAND) error(?= executing)|\b(?P<provider>TensorRT)(?= EP\b)"
)
# These kernels quote the index that is out of range, which can be a weight's element or follow from one.
_INDEXING = re.compile(
    r"(.*while running \w*(?:Gather|Scatter|Embed|FeatureExtractor|SequenceAt|Roi|Loss)\w* node"
    r".*?Status Message:)(.*)"
)
_RANGE_OR_NUMBER = re.compile(r"(\[[^\]]*\]|\{[^}]*\})|-?\b\d+\b")
_UNKNOWN_OPERATOR = re.compile(
    r"(?:(?P<domain>[\w.-]*):)?(?P<qualified>[^\s:]+)\(-?\d+\) is not a registered function/op"
    r"|No Op registered for (?P<plain>\S+) with domain_version of (?P<opset>\d+)"
)


def is_device_fault(error: Exception) -> bool:
    """Whether the machine failed, in a way that the process may not get over."""
    return is_out_of_memory(error) or ": EP_FAIL :" in str(error) or bool(_GPU_FAULT.search(str(error)))


def is_not_implemented(error: Exception) -> bool:
    """By ONNX Runtime's own status code."""
    return ": NOT_IMPLEMENTED :" in str(error)


def load_failure(error: Exception, version: str) -> AssayError:
    if isinstance(error, AssayError):
        return error
    text, runtime = str(error), f"ONNX Runtime {version}"
    reason = reason_in(text)
    if fault := _limit_met(error):
        return fault
    if is_device_fault(error):
        return RunError(f"{runtime} could not load the model on this machine: {reason}")
    if opset := re.search(r"Opset (\d+) is under development.*?domain (\S+) is till opset (\d+)", text, re.S):
        return UnsupportedModelError(
            f"The model imports opset {opset[1]} of {opset[2]}, and {runtime} stops at {opset[3]}. "
            "Export it with an older opset, or upgrade ONNX Runtime."
        )
    if ir := re.search(r"Unsupported model IR version: (\d+), max supported IR version: (\d+)", text):
        return UnsupportedModelError(
            f"The model has IR version {ir[1]}, and {runtime} stops at {ir[2]}. "
            "Export it with an older IR version and opset, or upgrade ONNX Runtime."
        )
    if operator := _UNKNOWN_OPERATOR.search(text):
        return _unknown_operator(operator, runtime)
    if locale := re.search(r"Failed to construct locale with name:([^:]*):", text):
        return UnsupportedHereError(
            f"The model's StringNormalizer needs the locale {locale[1]}, which this machine lacks. "
            "Install it; Debian has every locale in locales-all."
        )
    if re.search(r"escapes (?:both )?model directory", text):  # Assay has accepted the place by now.
        return UnsupportedHereError(
            f"{runtime} does not follow the link to the model's external data. Copy the files into one "
            "folder, or use ONNX Runtime 1.32 or later, which reads a Hugging Face cache's shared blobs."
        )
    if _LACKS.search(text):
        return _unsupported(reason, runtime)
    return InvalidModelError(f"{runtime} refuses the model: {reason} Mend the export.")


def run_failure(error: Exception, version: str, *, private: bool, inputs: Iterable[Value] = ()) -> AssayError:
    if isinstance(error, AssayError):
        return error
    if limit := _limit_met(error):
        return limit
    reason, runtime = run_reason(error, private=private, inputs=inputs), f"ONNX Runtime {version}"
    if is_not_implemented(error):
        return _unsupported(reason, runtime)
    return RunError(f"{runtime} could not run the model: {reason}")


def run_reason(error: Exception, *, private: bool, inputs: Iterable[Value]) -> str:
    """A sentence that quotes no private value."""
    if isinstance(error, AssayError):
        return str(error)
    reason = reason_in(str(error))
    if private:
        # A kernel's complaint can quote an element of an input, as a number or as text.
        node = re.search(r"while running (\S+) node\. Name:'(.*?)'", reason)
        name = f" {node[2]!r}" if node and node[2] else ""
        place = f"the {node[1]} node{name} failed" if node else "it failed"
        reason = f"{place}; the reason is withheld, since it may quote a private value."
        if is_out_of_memory(error):
            reason = f"{place} for lack of memory."
        elif fault := _GPU_FAULT.search(str(error)):
            reason = f"{place} {'in' if fault['provider'] else 'with'} {fault[0]}."
    elif found := _INDEXING.fullmatch(reason):
        reason = found[1] + _with_only_indices_of(inputs, found[2])
    return reason


def _with_only_indices_of(inputs: Iterable[Value], text: str) -> str:
    integers = [tensor for value in inputs for tensor in tensors_of(value) if tensor.dtype.kind in "iu"]

    def shown(match: re.Match[str]) -> str:
        is_public = match[1] or any((tensor == int(match[0])).any() for tensor in integers)
        return match[0] if is_public else "(withheld)"

    return _RANGE_OR_NUMBER.sub(shown, text)


def _limit_met(error: Exception) -> AssayError | None:
    return memory_limit_fault() if is_out_of_memory(error) else None


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def _unsupported(reason: str, runtime: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{runtime} cannot run the model: {reason} Try a newer runtime or another device, "
        "or export the model with other operators or types."
    )


def _unknown_operator(found: re.Match[str], runtime: str) -> AssayError:
    domain, name = found["domain"] or "", found["qualified"] or found["plain"]
    if domain not in ("", "ai.onnx"):
        return UnsupportedModelError(
            f"The model needs the operator {name} of the domain {domain}, which {runtime} does not have. "
            "Name its library in the setting operator_libraries, or export the model without it."
        )
    in_catalog = onnx.defs.has(name, int(found["opset"])) if found["opset"] else onnx.defs.has(name)
    if in_catalog:
        return _unsupported(f"it does not have the operator {name}.", runtime)
    return InvalidModelError(
        f"The model uses the operator {name}, which its ONNX opset does not define. "
        "Export it with the right opset, or put a custom operator in a domain of its own."
    )


def reason_in(text: str) -> str:
    """One of ONNX Runtime's errors as a sentence, without its codes and source positions."""
    for noise in _NOISE:
        text = re.sub(noise, "", text)
    text = " ".join(text.split())
    return (text[:_LONGEST_REASON] + "..." if len(text) > _LONGEST_REASON else text).removesuffix(".") + "."
