import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_digits_example_passes_the_good_form_and_fails_the_bad_one(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples/digits.py"))["main"](tmp_path)
    well, badly = capsys.readouterr().out.split("Quantized badly")
    assert well.startswith("Quantized well: pass.")
    assert badly.startswith(": fail. On ")
    assert badly.count("the baseline says") == 3
