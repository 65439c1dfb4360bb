import subprocess
import sys
from collections import namedtuple
from dataclasses import make_dataclass

import numpy as np
import pytest

from assay.testing import assert_export
from tests.evaluation.tables import TRUE, X, classifier
from tests.fleets import save

pytestmark = pytest.mark.filterwarnings("ignore")

Given = namedtuple("Given", "x")
Result = make_dataclass("Result", ["logits"])
TOKENS = {0: "batch", 1: "sequence"}


def exported(torch, path, forward):
    class Encoder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.dropout = torch.nn.Embedding(20, 8), torch.nn.Dropout(0.5)

        def forward(self, input_ids, attention_mask):
            return forward(self.dropout(self.table(input_ids)), attention_mask)

    torch.manual_seed(0)
    module, inputs = Encoder(), (torch.randint(20, (2, 6)), torch.ones(2, 6, dtype=torch.int64))
    names = ["input_ids", "attention_mask"]
    torch.onnx.export(
        module, inputs, path, input_names=names, dynamic_axes=dict.fromkeys(names, TOKENS), dynamo=False
    )
    return module, path, inputs


def pooled(states, mask):
    return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)


def test_a_sound_export_passes_and_the_module_keeps_its_mode(torch, tmp_path):
    module, path, inputs = exported(torch, tmp_path / "m.onnx", lambda *both: (pooled(*both), both[0]))
    assert_export(module, path, inputs)
    assert_export(module, path, {"attention_mask": inputs[1], "input_ids": inputs[0]})
    assert module.dropout.training


@pytest.mark.parametrize(
    ("forward", "words"),
    [
        (lambda states, mask: pooled(states, mask) / int(states.shape[1]), "an extent that the export fixed"),
        (
            lambda states, mask: states.reshape(states.shape[0], int(states.shape[1]) * 8) + mask.sum(),
            "the module runs on it",
        ),
        (
            lambda states, mask: states.mean(1) if mask.all() else pooled(states, mask),
            "no input for 'attention_mask'",
        ),
        (
            lambda states, mask: states.mean(1) + 0 * mask.sum() if mask.all() else pooled(states, mask),
            "a mask that the export dropped",
        ),
    ],
)
def test_what_tracing_froze_fails_though_the_given_inputs_agree(torch, tmp_path, forward, words):
    arguments = exported(torch, tmp_path / "m.onnx", forward)
    assert_export(*arguments, probes=False)
    with pytest.raises(AssertionError, match=r"^m\.onnx does not compute what Encoder does:\n- ") as raised:
        assert_export(*arguments)
    assert words in str(raised.value)


def test_any_callable_will_do(tmp_path):
    assert_export(lambda x: x @ TRUE, classifier(), X[:3])
    assert_export(lambda x: {"logits": x @ TRUE}, classifier(1e-3), (X[:3],), limit="cosine >= 0.999")
    with pytest.raises(
        AssertionError, match="the given inputs: the output 'logits' differs from the module's"
    ):
        assert_export(lambda x: x @ TRUE, classifier(0.1), X[:3])
    with pytest.raises(AssertionError, match="no input for 'lengths'"):
        assert_export(lambda x, lengths: x @ TRUE * lengths[0] / 6, classifier(), (X[:3], np.array([6, 6])))
    with pytest.raises(AssertionError, match="gave no output"):
        assert_export(lambda x: (x @ TRUE, x), classifier(), X[:3])


def test_whatever_the_module_takes_and_returns_is_compared():
    assert_export(lambda given, gain: Result(given.x @ TRUE * gain), classifier(), (Given(X[:3]), 1.0))
    for module in (lambda x: Result(x @ TRUE), lambda x: (x @ TRUE).tolist(), lambda x: "logits"):
        with pytest.raises(AssertionError):
            assert_export(module, classifier(0.5), X[:3])


def test_it_does_not_import_torch(tmp_path):
    np.save(tmp_path / "w.npy", TRUE)
    save(tmp_path, classifier())
    script = "import assay, sys, numpy as n; w = n.load('w.npy'); "
    script += "assay.testing.assert_export(lambda x: x @ w, 'model.onnx', w.T); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "False\n"
