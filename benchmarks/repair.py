"""Set `assay repair` beside NNCF's accuracy control and onnxconverter-common's auto_mixed_precision.

    python benchmarks/repair.py FOLDER [CASE...]

FOLDER is what repair_peers.py fills. Assay gets the peer's baseline, rows and limit, and the candidate that
the peer starts from. For int8 it also gets ONNX Runtime's quantization, which NNCF cannot repair. Every
result is then measured without Assay, also on rows that no tool had, and float16 as a GPU computes it.

An evaluation is one run of a quantized or converted model for a verdict. Assay's include its verification.
A layer is a MatMul, a Gemm or a Conv that had few bits in the candidate, and has not in the result.

Exits 1 unless each of Assay's results meets the limit on the fresh rows, in at most half of each peer's
evaluations (or in one, if the candidate needs no repair), and with no more layers in float than each peer
whose own result meets the limit on the rows that it was given. MiniLM must also take under a minute.
"""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
from repair_cases import CASES, Case, narrow_layers, rows_in


@dataclass(frozen=True)
class Result:
    tool: str
    start: str
    evaluations: int
    seconds: float
    cpu_seconds: float
    layers: int
    of_layers: int
    given: float
    fresh: float


def measured(case: Case, folder: Path, file: Path, **stated: object) -> Result:
    baseline, start, model = map(onnx.load, (folder / "model.onnx", folder / str(stated["start"]), file))
    rows = (rows_in(folder / "rows" / name) for name in ("data.npz", "fresh.npz"))
    given, fresh = (case.figure(model, baseline, one) for one in rows)
    before = narrow_layers(start)
    return Result(**stated, layers=before - narrow_layers(model), of_layers=before, given=given, fresh=fresh)


def with_assay(case: Case, folder: Path, start: str) -> Result | None:
    with TemporaryDirectory() as scratch:
        out = Path(scratch, "repaired.onnx")
        command = [sys.executable, "-m", "assay", "repair", folder / "model.onnx", folder / start, "--json"]
        command += ["--out", out, "--limit", case.limit, "--data", folder / "rows/data.npz"]
        started, used = time.perf_counter(), cpu_seconds()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        times = {"seconds": time.perf_counter() - started, "cpu_seconds": cpu_seconds() - used}
        if done.returncode:
            print(f"{folder.name}, {start}: {done.stdout or done.stderr}", file=sys.stderr)
            return None
        evaluations = json.loads(done.stdout)["evaluations"]
        return measured(case, folder, out, tool="Assay", start=start, evaluations=evaluations, **times)


def cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def misses(case: Case, ours: Result, peers: list[Result]) -> Iterator[str]:
    if not case.allows(ours.fresh):
        yield "it breaks the limit on the fresh rows"
    if case.most_seconds and ours.seconds > case.most_seconds:
        yield f"it takes more than {case.most_seconds} s"
    for peer in (one for one in peers if one.start == ours.start):
        if ours.evaluations > max(1, peer.evaluations / 2):
            yield f"it takes more than half of the evaluations of {peer.tool}"
        if case.allows(peer.given) and ours.layers > peer.layers:
            yield f"it leaves more layers in float than {peer.tool}"


def row_of(name: str, case: Case, one: Result) -> str:
    figures = (
        f"{figure:.5f}{'' if case.allows(figure) else ' (broken)'}" for figure in (one.given, one.fresh)
    )
    cells = [name, case.limit, one.start, one.tool, f"{one.layers} of {one.of_layers}", one.evaluations]
    return f"| {' | '.join(map(str, [*cells, *figures]))} | {one.seconds:.1f} | {one.cpu_seconds:.1f} |"


def main() -> int:
    missed = []
    print(
        "| Case | Limit | Candidate | Tool | In float | Evaluations | Given rows | Fresh rows | s | CPU s |"
    )
    print("|---" * 10 + "|")
    for name in sys.argv[2:] or CASES:
        case, folder = CASES[name], Path(sys.argv[1], name)
        stated = json.loads((folder / "peers.json").read_text())
        peers = [measured(case, folder, folder / one.pop("file"), **one) for one in stated]
        print("\n".join(row_of(name, case, one) for one in peers), flush=True)
        for start in ["by-nncf.onnx", "by-ort.onnx"] if case.precision == "int8" else ["half.onnx"]:
            if ours := with_assay(case, folder, start):
                print(row_of(name, case, ours), flush=True)
            found = misses(case, ours, peers) if ours else ["it wrote nothing"]
            missed += (f"{name}, {start}: {one}." for one in found)
    print("\n" + ("\n".join(missed) or "Every target is met."))
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
