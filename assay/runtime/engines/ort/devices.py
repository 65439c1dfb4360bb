"""Find out which device really works. Call it in a sandbox: a broken driver can crash the process."""

from typing import Literal, NamedTuple

from assay.errors import AssayError, OutsideFaultError, UsageError
from assay.runtime.engines import load, runtime_version
from assay.runtime.engines.ort.cuda import INSTALL, cuda_facts
from assay.runtime.engines.ort.environment import runtime_of
from assay.runtime.engines.ort.health import trial_failure
from assay.runtime.engines.trial import TRIAL_INPUTS, trial_model
from assay.runtime.target import CUDA, Target
from assay.settings import ONNX_RUNTIME, Device
from assay.text import suggestion


class Choice(NamedTuple):
    device: Literal["cpu", "cuda"]
    version: str
    """Of ONNX Runtime."""
    reason: str = ""
    """Why `auto` took that device."""


class Obstacle(NamedTuple):
    cause: str
    repair: str


def choose_device(wanted: Device) -> Choice:
    version = runtime_version(Target())
    if wanted == "cpu":
        return Choice("cpu", version)
    obstacle = obstacle_to(Target("cuda"))
    if obstacle and wanted == "cuda":
        raise UsageError(f"The device cuda is not usable. {obstacle.cause} {obstacle.repair}")
    if obstacle:
        return Choice("cpu", version, obstacle.cause)
    return Choice("cuda", version, "A trial model ran on CUDA." if wanted == "auto" else "")


def obstacle_to(target: Target) -> Obstacle | None:
    """What keeps the smallest of models from running there."""
    if target.engine != ONNX_RUNTIME:
        try:
            load(trial_model(), target).run(TRIAL_INPUTS)
        except AssayError as error:
            return Obstacle(str(error), "Check its options." if target.options else "")
        return None
    try:
        provider, available = target.provider_name, runtime_of(target).providers()
    except OutsideFaultError as error:
        return Obstacle(str(error), "Name the python of an environment that has onnxruntime.")
    if provider not in available:
        if provider == CUDA and not target.python:
            return Obstacle("This is the CPU build of ONNX Runtime.", INSTALL)
        repair = suggestion(provider, available).strip() or f"It has {', '.join(available)}."
        return Obstacle(f"This build of ONNX Runtime has no {provider}.", repair)
    if not (failure := trial_failure(target)):
        return None
    if target.device == "cuda" and not target.python and (found := cuda_facts().obstacles):
        return Obstacle(*(" ".join(sentences) for sentences in zip(*found, strict=True)))
    if target.options or target.session_options:
        return Obstacle(failure, "Check its options.")
    return Obstacle(failure, "Check its driver, its libraries, and that this ONNX Runtime is built for it.")
