"""Two nights that hold a fleet on CUDA to the CPU, and what is wrong with their results."""

import numpy as np

from assay import Settings
from assay.formats.onnx_file import open_model
from assay.runtime.inputs.examples import made_up_example
from tests.fleets import write

_CONFIG = '[targets.gpu]\nprovider = "cuda"'
_SECONDS_A_MODEL = 900
# `inconclusive` is for a model whose own random numbers or rounding are as large as the difference.
_SOUND = ("pass", "measured", "inconclusive")


def without_noise(source, fleet):
    """The same models, by links. A Piper voice gets inputs with its two noises at 0, so that it repeats."""
    for path in source.rglob("*.onnx"):
        (link := fleet / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(path)
        structure = open_model(path)
        if any(port.name == "scales" for port in structure.required_inputs):
            inputs = made_up_example(structure, path.name, Settings()).inputs
            np.savez(link.with_name("samples.npz"), **{**inputs, "scales": np.float32([0, 1, 0])})
    return fleet


def nights(assay, fleet, scratch):
    """By model, its result with CUDA as a target, and as the device. `assay` runs a command."""

    def night(name, *flags):
        common = "--store", scratch / name, "--workers", 1, "--timeout", _SECONDS_A_MODEL
        _, run = assay("nightly", fleet, *common, *flags)
        assert isinstance(run, dict), run
        return {result["model"]: result for result in run["models"]}

    config = write(scratch / "assay.toml", _CONFIG)
    on_cpu = night("cpu", "--device", "cpu", "--no-probes", "--config", config)
    on_cuda = night("cuda", "--device", "cuda")
    return {model: (on_cpu[model], on_cuda[model]) for model in sorted(on_cpu)}


def problems(results, exact):
    """`exact` are the models that repeat themselves and are not quantized, and so must agree."""
    found = [f"{model}: it is not in the fleet" for model in exact if model not in results]
    for model, (on_cpu, on_cuda) in results.items():
        sound = ("pass", "measured") if model in exact else _SOUND
        sides = {"on the CPU, with CUDA as a target": on_cpu, "on CUDA": on_cuda}
        for place, result in sides.items():
            if result["status"] not in sound:
                found.append(f"{model}: {result['status']} {place}. {result['message']}")
        if not _figures(on_cpu):
            found.append(f"{model}: no output on CUDA was compared with the CPU's")
        if not _nodes_on_cuda(on_cuda):
            found.append(f"{model}: no node ran on CUDA")
    return found


def rows_of(results):
    return [
        {
            "Model": model,
            "On CUDA": on_cuda["status"],
            "Against the CPU": ", ".join(target["status"] for target in on_cpu["targets"]),
            "Worst output": f"{min(_figures(on_cpu), default=np.nan):.1f} dB",
            "Nodes on CUDA": f"{_nodes_on_cuda(on_cuda)} of {(on_cuda['placement'] or {}).get('nodes', 0)}",
        }
        for model, (on_cpu, on_cuda) in results.items()
    ]


def _figures(result):
    agreements = (one for target in result["targets"] for one in target["agreements"])
    return [one["value"] for one in agreements if one["metric"] == "sqnr_db"]


def _nodes_on_cuda(result):
    placement = result["placement"]
    return placement["nodes"] - sum(placement["cpu_operators"].values()) if placement else 0
