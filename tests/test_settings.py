from pathlib import Path

import pytest

from assay import InputSettings, ModelSettings, Settings, UsageError, load_settings

TEXT = """# A comment
timeout = 30
memory_limit = "1.5 GB"
publish_samples = false

[models."*"]
rtol = 0.01

[models.speech]
timeout = 90
dimensions = { frames = 200 }

[models."speech/tts.onnx".inputs.ids]
shape = [1, 8]
range = [1, 99]
"""


def load(tmp_path, text, encoding="utf-8", **flags):
    (tmp_path / "assay.toml").write_bytes(text.encode(encoding))
    return load_settings(tmp_path / "assay.toml", **flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    settings = load(tmp_path, TEXT.replace("\n", newline), encoding)
    assert settings.publish_samples is False
    assert settings.for_model("speech/tts.onnx") == ModelSettings(
        timeout=90,
        memory_limit=1_500_000_000,
        rtol=0.01,
        dimensions={"frames": 200},
        inputs={"ids": InputSettings(shape=(1, 8), range=(1, 99))},
    )
    assert settings.for_model("speechless.onnx").timeout == 30


def test_flags_beat_variables_and_variables_beat_the_file(tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_TIMEOUT", "20")
    monkeypatch.setenv("ASSAY_WORKERS", "3")
    monkeypatch.setenv("ASSAY_PUBLISH_WEIGHTS", "Yes")
    monkeypatch.setenv("ASSAY_DEVICE", "")
    settings = load(tmp_path, 'timeout = 30\nworkers = 4\ndevice = "CPU"', workers="2", timeout=None)
    assert settings == Settings(timeout=20, workers=2, device="cpu", publish_weights=True)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("timout = 5", "timout is not a setting. Did you mean 'timeout'"),
        ("publish-samples = false", "Did you mean 'publish_samples'"),
        ("[models.a]\nrtoll = 1", "models.\"a\".rtoll is not a setting. Did you mean 'rtol'"),
        ("[models.a]\npublish_samples = false", "at the top of the file"),
        ("rtol = 0.1", r'a table such as \[models."\*"\]'),
        ("[models.tts.onnx]\nrtol = 1", "quotes around a name"),
        ("[[models]]\nrtol = 1", "one table for each name"),
        ('timeout = "soon"', "must be a number of seconds, not 'soon'"),
        ("timeout = nan", "above 0"),
        ("workers = 0", "above 0"),
        ("memory_limit = 8", "a size with its unit"),
        ('device = "gpu"', "auto, cpu or cuda"),
        ("[models.a]\natol = inf", "finite"),
        ("[models.a.inputs.x]\nrange = [2, 1]", "the lesser first"),
        ('operator_libraries = ["ops.so"]', "absolute paths"),
        ("operator_libraries = true", "a list of paths"),
        ("timeout: 5", r"not valid TOML.*line 1"),
    ],
)
def test_a_wrong_setting_is_named_with_its_repair(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        load(tmp_path, text)


def test_the_variable_for_libraries_is_a_search_path(monkeypatch):
    monkeypatch.setenv("ASSAY_OPERATOR_LIBRARIES", "/opt/Ops.so:/opt/more ops.so")
    assert load_settings().operator_libraries == ("/opt/Ops.so", "/opt/more ops.so")


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("ASSAY_WORKERS", "many")
    with pytest.raises(UsageError, match="ASSAY_WORKERS must be a whole number"):
        load_settings()


@pytest.mark.parametrize("path", sorted((Path(__file__).parents[1] / "configs").glob("*.toml")), ids=str)
def test_each_shipped_file_loads_and_sets_something(path):
    assert load_settings(path) != Settings()
