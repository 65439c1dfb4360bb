import json

import pytest

from assay.cli import main
from tests.repair.cases import deep, saved, sqnr_db, variant_of


@pytest.fixture
def command(tmp_path):
    paths = saved(tmp_path, deep(), variant_of(deep(), "dynamic"))
    return ["repair", *map(str, paths), "--out", str(tmp_path / "out/new.onnx"), "--no-probes"]


def test_the_command_runs_in_a_sandbox_and_prints_the_names_the_steps_and_the_costs(
    tmp_path, command, capsys
):
    assert main([*command, "--limit", "sqnr_db >= 20", "--limit", "cosine >= 0.99"]) == 0
    printed = capsys.readouterr()
    assert 'For nodes_to_exclude or node_block_list: ["fc1", "fc2"]' in printed.out
    firsts = [line.split()[0] for line in printed.out.splitlines()]
    assert {"Step", "sqnr_db", "cosine", "size", "latency", "pass:", "Wrote"} <= set(firsts)
    assert printed.err.startswith("Evaluation 1, the candidate: misses the goal")
    assert sqnr_db(tmp_path / "out/new.onnx", deep()) >= 20


@pytest.mark.usefixtures("in_process")
def test_a_goal_out_of_reach_exits_1(tmp_path, command, capsys):
    assert main([*command, "--limit", "sqnr_db >= 90", "--json"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert (result["status"], result["restored"], result["out"]) == ("fail", [], None)
    assert result["evaluations"] > 1
    assert main([*command, "--limit", " "]) == 2
