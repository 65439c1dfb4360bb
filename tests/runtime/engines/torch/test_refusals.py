"""What never runs. Every refusal comes from compiling, so no test here could make the call."""

import subprocess
import sys
from importlib import metadata

import pytest

from assay.errors import MissingValueError, UnsupportedModelError
from tests.runtime.engines.torch.graphs import call, compiled, module, source

NO_TENSOR_OPERATIONS = """
    load save from_file hub.load hub.list jit.load compile ops.load_library classes.load_library
    os.getcwd sys.getrefcount nn.functional.torch.abs nn.functional.importlib.invalidate_caches
    nn.functional.handle_torch_function _C._nn.gelu _softmax Tensor.__init__ Tensor.__getitem__ abs.__call__
    manual_seed set_num_threads set_default_dtype set_grad_enabled use_deterministic_algorithms
    Tensor.numpy Tensor.data_ptr Tensor.apply_ Tensor.register_hook Tensor.share_memory_ Tensor.set_
    Tensor.resize_ Tensor.cuda Tensor.backward Tensor nn.Linear nn no_such_operation
    ops.aten.from_file ops.aten.from_file.out ops.aten.save ops.aten.manual_seed ops.aten._print
    ops.aten.name ops.aten.add.overloads ops.aten.add.Tensor.op ops.aten.add.__class__ ops.prim.Print
"""
NO_LAYERS = "nn.DataParallel nn.Parameter nn.functional.relu hub.Linear nn.modules.conv._ConvNd FileCheck"


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("name", NO_TENSOR_OPERATIONS.split())
def test_only_tensor_operations_are_called(name):
    with pytest.raises(UnsupportedModelError, match=f'does not call "torch.{name}"'):
        compiled([call(f"torch.{name}")], {})


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("name", NO_LAYERS.split())
def test_only_layers_are_constructed(name):
    with pytest.raises(UnsupportedModelError, match=f'does not call "torch.{name}"'):
        compiled([call(module(f"torch.{name}"))], {})


@pytest.mark.parametrize("definition", [source("def f(): pass"), module(source("class f: pass"))])
def test_inline_source_needs_the_flag(definition):
    with pytest.raises(MissingValueError, match="--allow-inline-source"):
        compiled([call(definition)], {}, allow_inline_source=False)


def pinned(monkeypatch, pins, installed):
    def version(package):
        if package not in installed:
            raise metadata.PackageNotFoundError(package)
        return installed[package]

    monkeypatch.setattr(metadata, "version", version)
    return compiled([call("torch.ones", size=[1])], {}, packages=pins)


@pytest.mark.parametrize(
    ("pins", "installed", "says"),
    [
        ({"torch": "2.8.0"}, {}, r"pip install 'onnx-assay\[torch\]'.*pip install torch==2.8.0"),
        ({"torch": "2.13.1"}, {"torch": "2.13.0+cpu"}, r"2.13.1 \(installed: 2.13.0\+cpu\).*torch==2.13.1"),
        ({"torch": "2.13.0+cu128"}, {"torch": "2.13.0+cpu"}, r"torch==2.13.0\+cu128"),
        ({"torch": "2.13.0", "einops": "0.8.0"}, {"torch": "2.13.0"}, r"einops 0.8.0 \(installed: none\)"),
    ],
)
def test_an_unmet_pin_gives_the_install_command(monkeypatch, pins, installed, says):
    with pytest.raises(MissingValueError, match=says):
        pinned(monkeypatch, pins, installed)


@pytest.mark.usefixtures("torch")
@pytest.mark.parametrize("pin", ["2.13.0", "2.13", "2.13.0+cpu"])
def test_a_local_build_meets_the_pin_of_its_release(monkeypatch, pin):
    assert pinned(monkeypatch, {"torch": pin}, {"torch": "2.13.0+cpu"})({})["y"] == [1]


def test_importing_the_package_does_not_import_torch():
    script = "import sys, assay.runtime.engines.torch; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
