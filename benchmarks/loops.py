"""What teams write today, for the nightly to be timed against: python loops.py polygraphy|bare FLEET."""

import sys
from pathlib import Path

import numpy as np


def split(model: Path, inputs: set[str]) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    samples = dict(np.load(model.with_name("samples.npz")))
    return {name: samples.pop(name) for name in inputs}, samples


def with_polygraphy(models: list[Path]) -> int:
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, CompareFunc, IterationResult
    from polygraphy.logger import G_LOGGER

    G_LOGGER.module_severity = G_LOGGER.CRITICAL
    passed = 0
    for model in models:
        session = SessionFromOnnx(str(model))()
        feeds, references = split(model, {declared.name for declared in session.get_inputs()})
        results = Comparator.run([OnnxrtRunner(session)], data_loader=[feeds])
        results["reference"] = [IterationResult(references)]
        passed += bool(
            Comparator.compare_accuracy(results, compare_func=CompareFunc.simple(rtol=1e-3, atol=1e-5))
        )
    return passed


def bare(models: list[Path]) -> int:
    """The checker, a session, a run and `allclose`. It records nothing."""
    from contextlib import suppress

    import onnx
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    passed = 0
    for model in models:
        with suppress(onnx.checker.ValidationError):  # It rejects some models that run.
            onnx.checker.check_model(model)
        session = onnxruntime.InferenceSession(model)
        feeds, references = split(model, {declared.name for declared in session.get_inputs()})
        outputs = session.run(list(references), feeds)
        passed += all(
            np.allclose(*pair, 1e-3, 1e-5) for pair in zip(outputs, references.values(), strict=True)
        )
    return passed


if __name__ == "__main__":
    found = sorted(Path(sys.argv[2]).rglob("*.onnx"))
    passed = {"polygraphy": with_polygraphy, "bare": bare}[sys.argv[1]](found)
    print(passed, "of", len(found), "pass")
    sys.exit(passed < len(found))
