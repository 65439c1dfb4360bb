"""Make the honest variants that variant_faults.py plants its faults in.

    python variant_models.py FOLDER FAULT_MODELS

FAULT_MODELS is the folder that fault_models.py fills, and three more models are exported here. Each gets a
folder in FOLDER, with model.onnx, a model_VARIANT.onnx for each recipe, and real inputs in
samples/test_data_set_0 that no recipe has seen.
It needs onnxruntime, nncf, torch, transformers and scikit-image, and not Assay. Weights come from Hugging
Face. A file that FOLDER has is not made again. Each new variant's SQNR on the samples is printed.
"""

# ruff: noqa: E402
import os
import sys

# The libraries read these when they are imported.
os.environ.update(NNCF_CI="1", DO_NOT_TRACK="1", ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")
# NNCF imports OpenVINO, which reports to its telemetry unless that package cannot be imported.
sys.modules["openvino_telemetry"] = None

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import nncf
import numpy as np
import onnx
import onnxruntime
import torch
from fault_models import export
from onnx import ModelProto, numpy_helper, version_converter
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers import float16, optimizer
from onnxruntime.transformers.onnx_model import OnnxModel
from PIL import Image
from skimage import data
from transformers import (
    AutoModel,
    AutoModelForImageClassification,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

Feed = dict[str, np.ndarray]
Step = Callable[[ModelProto, list[Feed]], ModelProto]
"""It takes a model and the inputs to calibrate on."""

LEAST_SQNR = 5.0
SENTENCES = """\
The train to Glasgow leaves from the second platform at a quarter past nine.
She planted tomatoes along the south wall, where the bricks stay warm after sunset.
How do I reset my password if I no longer have access to my old email address?
Inflation slowed in March, although the price of food kept rising.
Whisk the eggs with the sugar until the mixture is pale and thick.
The committee will publish its findings before the end of the year.
I loved the first half of the film, but the ending made no sense at all.
Water boils at a lower temperature on a mountain because the air pressure is lower.
Thanks for your help!
The goalkeeper saved two penalties, and the visitors won 3-1 after extra time.
A compiler translates source code into instructions that a processor can run.
My grandfather kept bees for forty years and was hardly ever stung.
Heavy rain is expected across the north on Tuesday, with a risk of flooding near rivers.
Is this seat taken?
The patient was given antibiotics and went home three days later.
In 1969, two astronauts walked on the Moon while a third waited in orbit.
The tenant must give thirty days' notice in writing before leaving the property.
We missed the last bus, so we walked home along the canal in the dark.
Octopuses have three hearts and can change colour in less than a second.
The battery lasts about ten hours, which is a little less than the maker claims.
"Come in," he said, "and shut the door behind you."
Prime numbers have exactly two divisors, and there are infinitely many of them.
The orchestra opened with a symphony that Haydn wrote in London.
Please send the invoice to our office in Toronto by Friday.
Children learn a second language most easily when they hear it every day.
The old bridge was closed after engineers found cracks in one of its piers.
What is the capital of Australia?
Our cat sleeps on the radiator all winter and ignores everyone.
The company said that it would hire 500 people at its new factory. Its shares rose by four percent.
Turn left at the church and follow the road until you reach the sea.
Nobody knows who wrote the letter, or why it was never sent.
This is the worst hotel that I have ever stayed in.
""".splitlines()
HELD_OUT_SENTENCES = """\
The museum reopens in June with a new gallery of maps, globes and early scientific instruments.
Could you recommend a good book about birds?
Farmers expect a poor harvest after the driest spring in twenty years.
He forgot his umbrella again.
""".splitlines()
PHOTOS = ("astronaut", "coffee", "rocket", "camera", "coins", "brick", "grass", "immunohistochemistry")
HELD_OUT_PHOTOS = ("chelsea", "stereo_motorcycle")


def tokenized(repository: str, sentences: list[str], batch: int) -> Iterator[Feed]:
    tokenizer = AutoTokenizer.from_pretrained(repository, padding_side="right")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    for start in range(0, len(sentences), batch):
        yield dict(tokenizer(sentences[start : start + batch], padding=True, return_tensors="np"))


def encoder_inputs(is_held_out: bool) -> list[Feed]:
    sentences, batch = (HELD_OUT_SENTENCES, 4) if is_held_out else (SENTENCES, 2)
    return list(tokenized("Xenova/all-MiniLM-L6-v2", sentences, batch))


def classifier_inputs(is_held_out: bool) -> list[Feed]:
    return [
        {name: feed[name] for name in ("input_ids", "attention_mask")} for feed in encoder_inputs(is_held_out)
    ]


def decoder_inputs(is_held_out: bool) -> list[Feed]:
    """Each is a first step, so its cache is empty."""
    sentences = HELD_OUT_SENTENCES[:2] if is_held_out else SENTENCES
    names = [f"past_key_values.{layer}.{part}" for layer in range(6) for part in ("key", "value")]
    cache = dict.fromkeys(names, np.zeros((2, 12, 0, 64), np.float32))
    return [feed | cache for feed in tokenized("distilbert/distilgpt2", sentences, 2)]


def image_inputs(is_held_out: bool) -> list[Feed]:
    random = np.random.default_rng(0)
    if is_held_out:
        return [{"pixel_values": np.stack([crop(name, random) for name in HELD_OUT_PHOTOS])}]
    return [{"pixel_values": crop(name, random)[None]} for name in PHOTOS * 4]


def crop(photo: str, random: np.random.Generator) -> np.ndarray:
    """It is a random square of the photo, normalized as for ImageNet."""
    pixels = getattr(data, photo)()
    image = Image.fromarray(pixels[0] if isinstance(pixels, tuple) else pixels).convert("RGB")
    side = int(min(image.size) * random.uniform(0.5, 1))
    left, top = (int(random.integers(extent - side + 1)) for extent in image.size)
    square = np.asarray(image.resize((224, 224), box=(left, top, left + side, top + side))) / 255
    return ((square - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1).astype(np.float32)


def through_files(model: ModelProto, tool: Callable[[Path, Path], object]) -> ModelProto:
    with TemporaryDirectory(prefix="assay-variant-") as scratch:
        source, target = Path(scratch, "source.onnx"), Path(scratch, "target.onnx")
        onnx.save(model, source)
        tool(source, target)
        return onnx.load(target)


def opset(version: int) -> Step:
    """Scales by channel need opset 13, and scales by block need opset 21."""

    def convert(model: ModelProto, _: list[Feed]) -> ModelProto:
        converted = version_converter.convert_version(model, version)
        converted.ir_version = max(
            model.ir_version, onnx.helper.find_min_ir_version_for(converted.opset_import)
        )
        return converted

    return convert


def folded(model: ModelProto, _: list[Feed]) -> ModelProto:
    """The preprocessing that ONNX Runtime recommends folds constants, and each BatchNormalization."""
    return through_files(model, partial(quantization.quant_pre_process, skip_symbolic_shape=True))


def fused(model: ModelProto, _: list[Feed]) -> ModelProto:
    result = optimizer.optimize_model(model, "bert", num_heads=12, hidden_size=384, opt_level=0)
    result.topological_sort()
    result.model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return result.model


def without_gemm(model: ModelProto, _: list[Feed]) -> ModelProto:
    """The 4-bit quantizer takes only MatMul."""
    ONNXModel(model).replace_gemm_with_matmul()
    return model


def renamed(model: ModelProto, _: list[Feed]) -> ModelProto:
    """Only the inputs and outputs keep their names."""
    graph = model.graph
    names = {"": ""} | {one.name: one.name for one in (*graph.input, *graph.output)}
    for number, node in enumerate(graph.node):
        node.name = f"n{number}"
        for values in (node.input, node.output):
            values[:] = [names.setdefault(name, f"v{len(names)}") for name in values]
    for one in (*graph.initializer, *graph.value_info):
        one.name = names.setdefault(one.name, f"v{len(names)}")
    return model


def half(model: ModelProto, _: list[Feed]) -> ModelProto:
    converted = OnnxModel(float16.convert_float_to_float16(model, keep_io_types=True))
    converted.topological_sort()
    return converted.model


def dynamic(**options: object) -> Step:
    # Shape inference does not know the types that fused nodes give.
    options |= {"extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
    return lambda model, _: through_files(model, partial(quantization.quantize_dynamic, **options))


class Reader(quantization.CalibrationDataReader):
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def static(form: QuantFormat, **options: object) -> Step:
    activations = QuantType.QInt8 if form == QuantFormat.QDQ else QuantType.QUInt8
    tool = partial(quantization.quantize_static, quant_format=form, activation_type=activations, **options)
    return lambda model, feeds: through_files(model, partial(tool, calibration_data_reader=Reader(feeds)))


def four_bits(model: ModelProto, _: list[Feed]) -> ModelProto:
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.topological_sort()
    return quantizer.model.model


def nncf_static(**options: object) -> Step:
    return lambda model, feeds: nncf.quantize(model, nncf.Dataset(feeds), subset_size=len(feeds), **options)


def nncf_weights(mode: str, **options: object) -> Step:
    return lambda model, _: nncf.compress_weights(model, mode=nncf.CompressWeightsMode(mode), **options)


@dataclass(frozen=True)
class Model:
    inputs: Callable[[bool], list[Feed]]
    recipes: dict[str, list[Step]]
    load: Callable[[], torch.nn.Module] | None = None
    """For one that FAULT_MODELS lacks."""


# A quantizer on the masked attention scores would spend its whole range on the mask.
MATMULS = {"op_types_to_quantize": ["MatMul"], "extra_options": {"MatMulConstBOnly": True}}
# NNCF cannot read a weight that reaches its MatMul through a Transpose, unless that is folded.
TIED_HEAD = nncf.IgnoredScope(names=["/model/lm_head/MatMul"])
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MODELS = {
    "minilm": Model(
        encoder_inputs,
        {
            "fp16": [half],
            "int8_dynamic": [dynamic()],
            "int8_dynamic_channel": [dynamic(per_channel=True)],
            "int8_qdq": [static(QuantFormat.QDQ, **MATMULS)],
            "int8_qdq_channel": [opset(13), static(QuantFormat.QDQ, per_channel=True, **MATMULS)],
            "int8_qoperator": [static(QuantFormat.QOperator, **MATMULS)],
            "q4": [four_bits],
            "fp16_fused": [fused, half],
            "int8_fused": [fused, dynamic()],
            "int8_renamed": [dynamic(), renamed],
            "int8_nncf": [opset(13), nncf_static(model_type=nncf.ModelType.TRANSFORMER)],
            "int8_nncf_weights": [opset(13), nncf_weights("int8_asym")],
            "int4_nncf_weights": [opset(21), nncf_weights("int4_asym", group_size=64)],
        },
    ),
    "resnet18": Model(
        image_inputs,
        {
            "fp16": [half],
            "int8_dynamic": [dynamic(weight_type=QuantType.QUInt8)],
            "int8_dynamic_channel": [folded, dynamic(weight_type=QuantType.QUInt8, per_channel=True)],
            "int8_qdq": [static(QuantFormat.QDQ)],
            "int8_qdq_channel": [folded, static(QuantFormat.QDQ, per_channel=True)],
            "int8_qoperator": [folded, static(QuantFormat.QOperator, per_channel=True)],
            "int8_nncf": [folded, nncf_static()],
            # With BatchNormalization folded, this correction cuts out subgraphs that do not load.
            "int8_nncf_accurate": [nncf_static(fast_bias_correction=False)],
        },
    ),
    "distilgpt2": Model(
        decoder_inputs,
        {
            "fp16": [half],
            "int8_dynamic": [dynamic(per_channel=True)],
            "q4": [without_gemm, four_bits],
            "int8_nncf": [folded, nncf_static(model_type=nncf.ModelType.TRANSFORMER)],
            "int8_nncf_weights": [nncf_weights("int8_asym", ignored_scope=TIED_HEAD)],
        },
    ),
    # No threshold was chosen on those that follow.
    "distilbert": Model(
        classifier_inputs,
        {
            "fp16": [half],
            "int8_dynamic": [dynamic()],
            "int8_qdq_channel": [static(QuantFormat.QDQ, per_channel=True, **MATMULS)],
            "q4": [four_bits],
            "int8_nncf": [nncf_static(model_type=nncf.ModelType.TRANSFORMER)],
        },
        partial(AutoModelForSequenceClassification.from_pretrained, DISTILBERT, attn_implementation="eager"),
    ),
    "resnet50": Model(
        image_inputs,
        {
            "fp16": [half],
            "int8_dynamic": [dynamic(weight_type=QuantType.QUInt8)],
            "int8_qdq_channel": [static(QuantFormat.QDQ, per_channel=True)],
            "int8_qoperator": [static(QuantFormat.QOperator, per_channel=True)],
            "int8_nncf": [nncf_static()],
        },
        partial(AutoModelForImageClassification.from_pretrained, "microsoft/resnet-50"),
    ),
    "dinov2": Model(
        image_inputs,
        {
            "int8_dynamic_channel": [dynamic(per_channel=True, op_types_to_quantize=["MatMul"])],
            "int8_qoperator": [static(QuantFormat.QOperator, **MATMULS)],
            "q4": [four_bits],
            "int8_nncf": [nncf_static(model_type=nncf.ModelType.TRANSFORMER)],
        },
        partial(AutoModel.from_pretrained, "facebook/dinov2-small", attn_implementation="eager"),
    ),
}


def first_output(path: Path, feed: Feed) -> np.ndarray:
    """Padded positions are left out."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    output = onnxruntime.InferenceSession(path, options).run(None, feed)[0].astype(np.float64)
    return output[feed["attention_mask"] == 1] if "attention_mask" in feed and output.ndim > 2 else output


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def exported(module: torch.nn.Module, feed: Feed, path: Path) -> Path:
    axes = {0: "batch_size", 1: "sequence_length"} if "input_ids" in feed else {0: "batch_size"}
    example = tuple(map(torch.from_numpy, feed.values()))
    export(
        FirstOutput(module).eval(), example, path, dict.fromkeys(feed, axes), {"output": {0: "batch_size"}}
    )
    return path


def make(model: Model, source: Path, folder: Path) -> Iterator[str]:
    """It yields the name of each variant that is too far from its baseline to count as honest."""
    (samples := folder / "samples" / "test_data_set_0").mkdir(parents=True, exist_ok=True)
    calibration, (held_out,) = model.inputs(False), model.inputs(True)
    if not (baseline := folder / "model.onnx").exists():
        unfinished = baseline.with_suffix(".part")
        made = exported(model.load(), held_out, unfinished) if model.load else shutil.copy(source, unfinished)
        made.rename(baseline)
    for number, port in enumerate(onnx.load(baseline).graph.input):
        if not (path := samples / f"input_{number}.pb").exists():
            onnx.save_tensor(numpy_helper.from_array(held_out[port.name], port.name), path)
    expected = first_output(baseline, held_out)
    for name, steps in model.recipes.items():
        if (path := folder / f"model_{name}.onnx").exists():
            continue
        variant = onnx.load(baseline)
        for step in steps:
            variant = step(variant, calibration)
        (unfinished := path.with_suffix(".part")).write_bytes(variant.SerializeToString())
        error = first_output(unfinished, held_out) - expected
        sqnr = 10 * np.log10(np.sum(expected**2) / np.sum(error**2))
        print(f"{folder.name}, {name}: {sqnr:.1f} dB", flush=True)
        if sqnr >= LEAST_SQNR:
            unfinished.rename(path)
        else:
            unfinished.unlink()
            yield f"{folder.name}, {name}"


def main() -> None:
    folder, sources = map(Path, sys.argv[1:])
    broken = [one for name in MODELS for one in make(MODELS[name], sources / f"{name}.onnx", folder / name)]
    if broken:
        sys.exit(f"These are below {LEAST_SQNR} dB and were not kept: {'; '.join(broken)}.")


if __name__ == "__main__":
    main()
