import pytest

from assay import ModelSettings, Settings
from assay.tasks.ingest.baselines import baseline_ids


@pytest.mark.parametrize(
    ("model", "baseline"),
    [
        ("t5/encoder_model_fp16.onnx", "t5/encoder_model.onnx"),
        ("t5/decoder_model_merged_q4f16.onnx", "t5/decoder_model_merged.onnx"),
        ("yolov8n_int8.onnx", "yolov8n.onnx"),
        ("resnet50-v1-12-int8.onnx", "resnet50-v1-12.onnx"),
        ("a/model.quant.onnx", "a/model.onnx"),
        ("a/model.int8.onnx", "a/model.onnx"),
        ("a/model_O3.onnx", "a/model.onnx"),
        ("a/model_qint8_avx512_vnni.onnx", "a/model.onnx"),
        ("a/fp16/model.onnx", "a/fp32/model.onnx"),
        ("a/net-INT8.onnx", "a/net-FP32.onnx"),
        ("a/net_int8_entropy.onnx", "a/net.onnx"),
        ("a/netInt8.onnx", "a/net.onnx"),
        ("a/net_full_integer_quant.onnx", "a/net_float32.onnx"),
        ("a/net.quant.onnx", "a/net-infer.onnx"),
        ("a/net_second_try_int8.onnx", "a/net.onnx"),
        ("a/model.ort", "a/model.onnx"),
        ("net/10/model.onnx", "net/9/model.onnx"),
    ],
)
def test_a_name_as_tools_write_it_finds_its_baseline_among_others(model, baseline):
    others = [
        "t5/decoder_model.onnx",
        "yolov8s.onnx",
        "resnet50-v1-7.onnx",
        "b/model.onnx",
        "net/1/model.onnx",
    ]
    found = baseline_ids(Settings(), [model, baseline, *others])
    assert found[model] == baseline
    assert found[baseline] in (None, "net/1/model.onnx")
    assert [found[one] for one in others] == [None] * len(others)


def test_two_quantized_forms_with_no_original_are_not_paired():
    assert not any(baseline_ids(Settings(), ["model_int8.onnx", "model_q4.onnx"]).values())


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("{stem}.onnx", "team/new/net.onnx"),
        ("../old/{name}", "team/old/net_small.onnx"),
        ("../old/{stem}.onnx", "team/old/net.onnx"),
        ("team/old/net.onnx", "team/old/net.onnx"),
        ("", None),
    ],
)
def test_the_settings_take_a_pattern_and_a_relative_path(stated, expected):
    models = ["team/new/net_small.onnx", "team/new/net.onnx", "team/old/net_small.onnx", "team/old/net.onnx"]
    settings = Settings(models={"team/new/*": ModelSettings(baseline=stated)})
    assert baseline_ids(settings, models)[models[0]] == expected


def test_a_pattern_over_a_folder_gives_its_original_no_baseline():
    settings = Settings(models={"*": ModelSettings(baseline="{stem}.onnx")})
    found = baseline_ids(settings, ["big_net.onnx", "big_net_small.onnx"])
    assert found == {"big_net.onnx": None, "big_net_small.onnx": "big_net.onnx"}
