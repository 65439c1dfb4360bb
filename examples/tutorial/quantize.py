"""Quantize the tutorial's classifier to int8 with ONNX Runtime's quantizer, as FOLDER/model_int8.onnx."""

import argparse
import logging
from pathlib import Path

import numpy as np
from onnxruntime import quantization


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.batches = iter([{"pixels": pixels}])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.batches, None)


def main(folder: Path, unit_range: list[str]) -> None:
    logging.disable(logging.WARNING)  # The quantizer advises a pre-processing that this model does not need.
    overrides = {name: [{"rmin": np.float32(0), "rmax": np.float32(1)}] for name in unit_range}
    quantization.quantize_static(
        folder / "model.onnx",
        folder / "model_int8.onnx",
        Calibration(np.load(folder / "samples.npz")["pixels"]),
        reduce_range=True,  # Without it, int8 products overflow on an x86 CPU that lacks VNNI.
        extra_options={"TensorQuantOverrides": overrides},
    )
    print(f"Wrote {folder / 'model_int8.onnx'}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="what export.py wrote")
    parser.add_argument(
        "--unit-range", metavar="NAME", nargs="+", default=[], help="fix these activations' range at 0 to 1"
    )
    main(**vars(parser.parse_args()))
