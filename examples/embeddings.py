"""Rank the int8 and 4-bit forms of all-MiniLM-L6-v2 by what they do to sentence embeddings.

    pip install huggingface_hub 'tokenizers<1' && python examples/embeddings.py

The sentences are the first lines of the docstrings of Python's standard library, padded to one length.
"""

import argparse
import collections
import csv
import email
import inspect
import json
import logging
import pathlib
import shutil
import statistics
from tempfile import TemporaryDirectory

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from tokenizers import Tokenizer

import assay

REPOSITORY = "Xenova/all-MiniLM-L6-v2"


def sentences() -> list[str]:
    modules = (argparse, collections, csv, email, inspect, json, logging, pathlib, shutil, statistics)
    texts = (inspect.getdoc(one) or "" for module in modules for one in vars(module).values())
    return sorted({line for text in texts if len((line := text.partition("\n")[0]).split()) > 3})


def padded() -> dict[str, np.ndarray]:
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    encoded = tokenizer.encode_batch(sentences())
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return {name: np.array([getattr(one, part) for one in encoded]) for name, part in parts.items()}


def cosines_by_hand(paths: list[pathlib.Path], inputs: dict[str, np.ndarray]) -> tuple[float, float]:
    """Of the pooled embeddings, and of all positions with the padding."""
    states = [onnxruntime.InferenceSession(path).run(None, inputs)[0] for path in paths]
    pooled = [(one * inputs["attention_mask"][..., None]).sum(axis=1) for one in states]
    rows = (pooled[0] * pooled[1]).sum(axis=1) / np.prod(
        [np.linalg.norm(one, axis=1) for one in pooled], axis=0
    )
    return rows.mean(), np.vdot(*states) / np.prod([np.linalg.norm(one) for one in states])


def main(folder: pathlib.Path) -> None:
    baseline = shutil.copy(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "model.onnx")
    shutil.copy(hf_hub_download(REPOSITORY, "onnx/model_quantized.onnx"), folder / "int8.onnx")
    (quantizer := MatMulNBitsQuantizer(onnx.load(baseline), block_size=32)).process()
    quantizer.model.save_model_to_file(str(folder / "4-bit.onnx"))
    np.savez(data := folder / "sentences.npz", allow_pickle=False, **(inputs := padded()))
    for name in ("int8", "4-bit"):
        result = assay.compare(baseline, candidate := folder / f"{name}.onnx", data=data)
        print(f"{name}: {result.status}. {result.message}")
        pooled, whole = cosines_by_hand([baseline, candidate], inputs)
        print(f"  By hand, the pooled cosine is {pooled:.4f}, and that over all positions {whole:.4f}.")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(pathlib.Path(scratch))
