"""Run every benchmark, or those that are named, and end with a table of which met their targets.

    python benchmarks/run_all.py [NAME...]

The rivals and the fleets are fetched or built once, into .tools/bench.
"""

import compileall
import os
import shutil
import subprocess
import sys
import sysconfig
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

from fleets import operator_cases, small_fleet

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools" / "bench"
MINILM, KOKORO, PIPER = (
    "Xenova/all-MiniLM-L6-v2",
    "onnx-community/Kokoro-82M-v1.0-ONNX",
    "rhasspy/piper-voices",
)
VOICES = {"ljspeech": ("en_US", "medium"), "john": ("en_US", "medium"), "cori": ("en_GB", "high")}
DOWNLOAD = "from huggingface_hub import hf_hub_download; import shutil, sys; "
DOWNLOAD += "shutil.copy(hf_hub_download(*sys.argv[1:3]), sys.argv[3])"


def call(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, env=os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"})


def made(name: str, make: Callable[[Path], object]) -> Path:
    folder, mark = TOOLS / name, TOOLS / f"{name}.done"
    if not mark.exists():
        TOOLS.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        make(folder)
        mark.touch()
    return folder


def rivals() -> Path:
    def install(folder: Path) -> None:
        # A GPU build has another name on the package index, and the same version.
        provider = metadata.packages_distributions()
        same = [f"{one}=={metadata.version(provider[one][0])}" for one in ("numpy", "onnx", "onnxruntime")]
        call(sys.executable, "-m", "venv", folder)
        call(folder / "bin/pip", "install", "--quiet", "polygraphy", "colored", "huggingface_hub", *same)

    return made("rivals", install) / "bin"


def layered(name: str, *requirements: str) -> Path:
    """It sees this environment's packages too, so that a torch that is here is not installed twice."""

    def install(folder: Path) -> None:
        call(sys.executable, "-m", "venv", folder)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (packages / "outer.pth").write_text(sysconfig.get_path("purelib"))
        call(folder / "bin/pip", "install", "--quiet", *requirements)

    return made(name, install) / "bin"


def exporters() -> Path:
    return layered("exporters", "torch==2.13.0", "transformers==4.46.3")


def quantizers() -> Path:
    return layered(
        "quantizers", "nncf==3.4.0", "onnx-ir", "scikit-image", "torch==2.13.0", "transformers==4.46.3"
    )


def uploaders() -> Path:
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    return made("uploaders", lambda folder: call(*create, "--prefix", folder, "rclone", "s5cmd")) / "bin"


def real_fleet() -> Path:
    files = {
        f"{folder}/{name}": (repository, f"onnx/{name}")
        for folder, repository in (("minilm", MINILM), ("kokoro", KOKORO))
        for name in ("model.onnx", "model_quantized.onnx")
    }
    for voice, (locale, quality) in VOICES.items():
        files[f"piper-{voice}/model.onnx"] = (
            PIPER,
            f"en/{locale}/{voice}/{quality}/{locale}-{voice}-{quality}.onnx",
        )

    def download(folder: Path) -> None:
        for name, origin in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            call(rivals() / "python", "-c", DOWNLOAD, *origin, folder / name)

    return made("real", download)


def fault_models() -> Path:
    script = ROOT / "benchmarks" / "fault_models.py"
    return made("fault-models", lambda folder: call(exporters() / "python", script, folder))


def variants() -> Path:
    script = ROOT / "benchmarks" / "variant_models.py"
    return made("variants", lambda folder: call(quantizers() / "python", script, folder, fault_models()))


def repair_cases() -> Path:
    peers = layered(
        "repairers", "nncf==3.4.0", "onnxconverter-common==1.16.0", "tokenizers==0.20.3", "torch==2.13.0"
    )
    script = ROOT / "benchmarks" / "repair_peers.py"
    return made("repair-cases", lambda folder: call(peers / "python", script, folder))


def small(count: int) -> Path:
    return made(f"small-{count}", lambda folder: small_fleet(folder, count))


def operators() -> Path:
    return made("operators", operator_cases)


BENCHMARKS: dict[str, Callable[[], list[object]]] = {
    "speed": lambda: ["--polygraphy", rivals() / "python", "--real", real_fleet()],
    "scale": lambda: [small(10_000), small(100_000)],
    "coordinator": list,
    "regressions": lambda: [real_fleet(), "--old-runtime", "1.20.1"],
    "gate": list,
    "export_faults": lambda: [fault_models(), "--polygraphy", rivals() / "python"],
    "variant_faults": lambda: [variants()],
    "repair": lambda: [repair_cases()],
    "data_speed": list,
    "cost_alarms": list,
    "sketch_misses": list,
    "report_history": list,
    "report_page": list,
    "round_trips": lambda: [operators(), real_fleet()],
    "import_memory": list,
    "trace_agreement": lambda: [operators()],
    "trace_memory": list,
    "locate_faults": lambda: [real_fleet() / name / "model.onnx" for name in ("minilm", "piper-ljspeech")],
    "locate_speed": lambda: [real_fleet() / "minilm/model.onnx", "--polygraphy", rivals() / "polygraphy"],
    "upload_speed": list,
    "upload_memory": list,
}


def outcome_of(name: str) -> str:
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    try:
        arguments = BENCHMARKS[name]()
        if name == "upload_speed":
            environment["PATH"] = f"{uploaders()}{os.pathsep}{environment['PATH']}"
    except (OSError, subprocess.CalledProcessError) as error:
        return f"not run: {error}"
    command = [sys.executable, f"benchmarks/{name}.py", *map(str, arguments)]
    return "missed" if subprocess.run(command, cwd=ROOT, env=environment, check=False).returncode else "met"


def main() -> int:
    if unknown := set(sys.argv[1:]) - BENCHMARKS.keys():
        sys.exit(f"There is no benchmark {min(unknown)}. They are {', '.join(BENCHMARKS)}.")
    rows = []
    # An installed package has its bytecode, and an editable one may not.
    for package in ("assay", "assay/flows", "assay/storage", "assay/tasks"):
        compileall.compile_dir(f"{ROOT / package}/", quiet=1)
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n## {name}\n", flush=True)
        started = time.perf_counter()
        rows.append((name, outcome_of(name), f"{time.perf_counter() - started:.0f} s"))
    print("\n| Benchmark | Its targets | Took |\n|---|---|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return int(any(outcome != "met" for _, outcome, _ in rows))


if __name__ == "__main__":
    sys.exit(main())
