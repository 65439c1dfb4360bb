"""Fetch and export the models that export_faults.py plants its faults in: python fault_models.py FOLDER.

It needs torch, onnx and transformers 4.46, and not Assay. That release of transformers writes the GPT-2 graph
that fault_planting.py edits. The weights come from Hugging Face. A file that FOLDER has is not made again.
"""

import re
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import onnx
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from transformers import GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification

MINILM, DISTILGPT2, RESNET = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2", "timm/resnet18.a1_in1k"
OPSET = 17
MEAN_POOLING = """
    pooling (float[B, S, 384] last_hidden_state, int64[B, S] attention_mask)
        => (float[batch_size, 384] sentence_embedding) {
        pooling_mask = Unsqueeze <axes = [2]> (attention_mask)
        pooling_weights = Cast <to = 1> (pooling_mask)
        pooling_kept = Mul (last_hidden_state, pooling_weights)
        pooling_sum = ReduceSum <axes = [1], keepdims = 0> (pooling_kept)
        pooling_count = ReduceSum <axes = [1], keepdims = 0> (pooling_weights)
        pooling_least = Constant <value = float {1e-9}> ()
        pooling_divisor = Max (pooling_count, pooling_least)
        sentence_embedding = Div (pooling_sum, pooling_divisor)
    }
"""
# From timm's names to those of transformers. timm itself needs torchvision.
RESNET_NAMES = {
    r"^conv1": "resnet.embedder.embedder.convolution",
    r"^bn1": "resnet.embedder.embedder.normalization",
    r"^fc": "classifier.1",
    r"\.downsample\.0": ".shortcut.convolution",
    r"\.downsample\.1": ".shortcut.normalization",
    **{rf"\.conv{n + 1}": f".layer.{n}.convolution" for n in range(2)},
    **{rf"\.bn{n + 1}": f".layer.{n}.normalization" for n in range(2)},
    **{rf"^layer{n + 1}": f"resnet.encoder.stages.{n}.layers" for n in range(4)},
}


def minilm(path: Path) -> None:
    shutil.copy(hf_hub_download(MINILM, "onnx/model.onnx"), path)


def minilm_mean(path: Path) -> None:
    """With the mean over real tokens that sentence-transformers puts on top."""
    model, pooling = onnx.load(path.with_name("minilm.onnx")), onnx.parser.parse_graph(MEAN_POOLING)
    for node in pooling.node:
        node.name = node.output[0]
    model.graph.node.extend(pooling.node)
    model.graph.output[0].CopyFrom(pooling.output[0])
    path.write_bytes(model.SerializeToString())


class Decoder(torch.nn.Module):
    """It has no `position_ids`, and counts positions from the length of the cache."""

    def __init__(self) -> None:
        super().__init__()
        self.model = GPT2LMHeadModel.from_pretrained(DISTILGPT2, attn_implementation="eager")

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, *past: torch.Tensor) -> list[torch.Tensor]:
        pairs = tuple(zip(past[::2], past[1::2], strict=True))
        result = self.model(input_ids=ids, attention_mask=mask, past_key_values=pairs, use_cache=True)
        return [result.logits, *(one for pair in result.past_key_values for one in pair)]


def distilgpt2(path: Path) -> None:
    """The ports have optimum's names."""
    decoder = Decoder().eval()
    config = decoder.model.config
    parts = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    tokens, total = {0: "batch_size", 1: "sequence_length"}, "past_sequence_length + sequence_length"
    inputs = {"input_ids": tokens, "attention_mask": {0: "batch_size", 1: total}}
    inputs |= {f"past_key_values.{part}": {0: "batch_size", 2: "past_sequence_length"} for part in parts}
    outputs = {"logits": tokens} | {f"present.{part}": {0: "batch_size", 2: total} for part in parts}
    past = [torch.zeros(2, config.n_head, 5, config.n_embd // config.n_head) for _ in parts]
    example = (torch.ones(2, 3, dtype=torch.int64), torch.ones(2, 8, dtype=torch.int64), *past)
    # Folding would store the tied embedding twice.
    export(decoder, example, path, inputs, outputs, do_constant_folding=False)


class Classifier(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
        self.model = ResNetForImageClassification(ResNetConfig(layer_type="basic", **sizes))
        weights = load_file(hf_hub_download(RESNET, "model.safetensors"))
        for old, new in RESNET_NAMES.items():
            weights = {re.sub(old, new, name): weight for name, weight in weights.items()}
        self.model.load_state_dict(weights)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.model(pixels).logits.softmax(dim=1)


def resnet18(path: Path, *, training: bool = False) -> None:
    inputs = {"pixel_values": {0: "batch_size", 2: "height", 3: "width"}}
    outputs = {"probabilities": {0: "batch_size"}}
    options = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": not training}
    example = (torch.randn(2, 3, 224, 224, generator=torch.Generator().manual_seed(0)),)
    export(Classifier().train(training), example, path, inputs, outputs, **options)


def export(
    module: torch.nn.Module,
    example: tuple[torch.Tensor, ...],
    path: Path,
    inputs: dict[str, dict[int, str]],
    outputs: dict[str, dict[int, str]],
    **options: object,
) -> None:
    ports = {"input_names": list(inputs), "output_names": list(outputs), "dynamic_axes": inputs | outputs}
    torch.onnx.export(module, example, str(path), dynamo=False, opset_version=OPSET, **ports, **options)


MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": minilm,
    "minilm-mean": minilm_mean,
    "distilgpt2": distilgpt2,
    "resnet18": resnet18,
    # A healthy export folds BatchNorm into the convolutions, so no edit of it can plant this fault.
    "resnet18-training": partial(resnet18, training=True),
}


def main() -> None:
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MODELS.items():
        if not (path := folder / f"{name}.onnx").exists():
            make(unfinished := path.with_suffix(".part"))
            unfinished.rename(path)


if __name__ == "__main__":
    main()
