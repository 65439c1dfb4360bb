"""A near miss of a setting stops the command, and other people's variables do not."""

import dataclasses
import re
from pathlib import Path

import pytest

import assay
from assay.cli import main
from tests import fleets

ROOT = Path(__file__).parents[1]
VALUE = "https://hooks.example/a-secret"
NAMES = [
    f"ASSAY_{key.name.upper()}"
    for key in dataclasses.fields(assay.Settings)
    if key.name not in ("models", "targets")
]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("ASSAY_PUBLISH_SAMPLE", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASAY_PUBLISH_SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAYPUBLISH_SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("assay_publish_samples", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY_Publish_Samples", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY-PUBLISH-SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY__PUBLISH_SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY_SAMPLES_PUBLISH", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY_NO_PUBLISH_SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY_PUBLISH_OUTPUTS", "ASSAY_PUBLISH_"),
        ("ASSAY_SAMPLES", "ASSAY_PUBLISH_SAMPLES?"),
        ("ASSAY_WEBHOOK_URL", "ASSAY_WEBHOOK?"),
        ("ASSAY_NUM_WORKERS", "ASSAY_WORKERS?"),
        ("ASSAY_MEMORY", "ASSAY_MEMORY_LIMIT?"),
        ("ASSAY_STOR", "ASSAY_STORE?"),
        ("ASSAY_CONFIG_FILE", "ASSAY_CONFIG?"),
        ("ASSAY_RTOL", 'rtol in the settings file, under [models."*"]'),
        ("ASSAY_MAX_LATENCY", "max_latency in the settings file"),
    ],
)
def test_a_near_miss_is_named_without_its_value(monkeypatch, name, advice):
    monkeypatch.setenv(name, VALUE)
    with pytest.raises(assay.UsageError) as refusal:
        assay.load_settings()
    message = str(refusal.value)
    assert (name in message, advice in message, VALUE in message) == (True, True, False)


@pytest.mark.parametrize("name", [*NAMES, "ASSAY_STORE", "ASSAY_CONFIG", "ASSAY_SOURCE"])
def test_each_lost_doubled_or_swapped_letter_is_caught(monkeypatch, name):
    slips = set()
    for at in range(len("ASSAY_"), len(name)):
        head, letter, tail = name[:at], name[at], name[at + 1 :]
        slips |= {head + tail, head + 2 * letter + tail, head + tail[:1] + letter + tail[1:]}
    for slip in slips - {name}:
        with monkeypatch.context() as patch:
            patch.setenv(slip, "1")
            with pytest.raises(assay.UsageError, match=f"Did you mean {name}"):
                assay.load_settings()


def test_the_variables_of_services_and_of_other_tools_are_left_alone(monkeypatch):
    endings = ["PORT", "PORT_8786_TCP", "PORT_8786_TCP_ADDR", "PORT_53_UDP_PROTO", "PORT_8786_TCP_PORT"]
    endings += ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_DASHBOARD", "NAME", "ENV_ASSAY_WORKERS"]
    for service in ("ASSAY", "ASSAY_WORKER", "ASSAY_STORE", *NAMES):
        for ending in endings:
            monkeypatch.setenv(f"{service}_{ending}", "tcp://127.0.0.1:8786")
    for other in ("VERSION", "IMAGE", "HOME", "TAG", "TOKEN", "WORKDIR", "SERVICE", "LOG_FILE", "URL_BASE"):
        monkeypatch.setenv(f"ASSAY_{other}", "1")
    for own in ("MODEL", "MODELS_DIR", "TARGET", "INPUT_DIR", "WORKER_ID", "RESOURCES"):
        monkeypatch.setenv(f"ASSAY_{own}", "1")
    assert assay.load_settings() == assay.Settings()


def test_the_variables_of_the_shipped_deployments_are_known(monkeypatch):
    texts = (path.read_text() for path in (ROOT / "infra").rglob("*") if path.suffix in (".yaml", ".py"))
    names = {name for text in texts for name in re.findall(r"ASSAY_\w+", text)}
    assert "ASSAY_SOURCE" in names
    for name in names:
        monkeypatch.setenv(name, "")
    assert assay.load_settings() == assay.Settings()


@pytest.mark.parametrize(
    "command",
    [
        "nightly fleet --store store",
        "upload fleet --store store",
        "import fleet --out store",
        "report --store store",
        "run fleet",
        "trace fleet",
        "compare fleet fleet",
    ],
)
def test_a_command_stops_before_it_writes(tmp_path, monkeypatch, capsys, command):
    fleets.save(tmp_path / "fleet", x=fleets.X, y=2 * fleets.X)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASSAY_PUBLISH_SAMPLE", "false")
    assert main(command.split()) == 2
    assert "Did you mean ASSAY_PUBLISH_SAMPLES?" in capsys.readouterr().err
    assert not (tmp_path / "store").exists()
