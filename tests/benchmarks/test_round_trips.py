import subprocess
import sys
from pathlib import Path

from tests import fleets

SCRIPT = Path(__file__).resolve().parents[2] / "benchmarks" / "round_trips.py"


def test_the_benchmark_counts_each_outcome_and_names_a_miss(tmp_path):
    fleets.save(tmp_path / "good", x=fleets.X, y=2 * fleets.X)
    fleets.save(tmp_path / "twice", fleets.model("(float[3] x) => (float[3] y, float[3] y) { y = Abs(x) }"))
    fleets.write(tmp_path / "empty" / "model.onnx", b"")
    done = subprocess.run([sys.executable, SCRIPT, tmp_path], capture_output=True, text=True)
    miss, counts = done.stdout.splitlines()
    assert "twice" in miss
    assert (done.returncode, counts) == (1, "1 identical, 1 missed, 1 not run by ONNX Runtime")
