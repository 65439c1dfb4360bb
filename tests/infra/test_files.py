"""What can be checked of infra/ without Docker or Kubernetes."""

import json
import re
import shlex
from pathlib import Path

import boto3
import pytest
import yaml
from botocore.exceptions import ClientError

import assay
from assay.cli.arguments import parse_arguments
from tests.fleets import X, save, upload
from tests.history.nights import plant
from tests.minio import ACCESS_KEY, SECRET_KEY

INFRA = Path(__file__).resolve().parents[2] / "infra"
SERVICES = yaml.safe_load((INFRA / "compose.yaml").read_text())["services"]
RESOURCES = [
    document
    for path in sorted(INFRA.glob("kubernetes/*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
    if "kind" in document
]
CONTAINERS = [
    one["spec"]["template"]["spec"]["containers"][0] for one in RESOURCES if one["kind"] == "Deployment"
]


def test_only_loopback_is_published_and_no_secret_has_a_default():
    ports = [port for service in SERVICES.values() for port in service.get("ports", ())]
    assert {port.partition(":")[0] for port in ports} == {"127.0.0.1"}
    assert {one["spec"]["type"] for one in RESOURCES if one["kind"] == "Service"} == {"ClusterIP"}
    variables = [item for service in SERVICES.values() for item in service.get("environment", {}).items()]
    secrets = [value for name, value in variables if "SECRET" in name or "PASSWORD" in name]
    assert secrets
    assert all(value.startswith("${") and ":?" in value for value in secrets)
    assert "environment" not in SERVICES["scheduler"]


def test_every_assay_command_line_parses():
    commands = [one.get("command", [""]) for one in (*SERVICES.values(), *CONTAINERS)]
    commands = [shlex.split(words[2])[1:] if words[0] == "sh" else words for words in commands]
    parsed = [parse_arguments(words[1:]).command for words in commands if words[0] == "assay"]
    assert sorted(parsed) == 2 * ["serve"] + 4 * ["worker"]


@pytest.fixture
def act_as(minio, bucket, monkeypatch):
    """Takes on a policy, with the test's buckets in place of `models` and `assay`."""
    store = bucket.removeprefix("s3://")
    minio.client.create_bucket(Bucket=f"{store}-models")

    def act(policy, without=None):
        text = (INFRA / f"policies/{policy}.json").read_text()
        text = text.replace(":::models", f":::{store}-models").replace(":::assay", f":::{store}")
        document = json.loads(text)
        document["Statement"] = [one for one in document["Statement"] if without not in one["Action"]]
        sts = boto3.Session(ACCESS_KEY, SECRET_KEY).client("sts", "us-east-1", endpoint_url=minio.endpoint)
        role = {"RoleArn": "arn:aws:iam::000000000000:role/unused", "RoleSessionName": policy}
        granted = sts.assume_role(Policy=json.dumps(document), **role)["Credentials"]
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", granted["AccessKeyId"])
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", granted["SecretAccessKey"])
        monkeypatch.setenv("AWS_SESSION_TOKEN", granted["SessionToken"])
        return boto3.Session().client("s3")

    return act


def test_the_policies_allow_the_work_and_no_more(minio, bucket, act_as, tmp_path):
    name, store = bucket.removeprefix("s3://"), f"{bucket}/store"
    save(tmp_path / "fleet", x=X, y=2 * X)
    (tmp_path / "large").write_bytes(bytes(40 * 2**20))
    upload(minio, f"{bucket}-models/prod", tmp_path / "fleet")

    client = act_as("nightly")
    run = assay.nightly(f"{bucket}-models/prod", store, settings=assay.Settings(workers=1))
    assert [one.status for one in run.models] == ["pass"]
    assert assay.make_report(store).verdict == "good"
    assert assay.upload(tmp_path / "large", store).failures == ()
    folders = {one["Key"].split("/")[1] for one in minio.client.list_objects_v2(Bucket=name)["Contents"]}
    assert not folders & {"leases", "progress"}
    for forbidden in (
        lambda: client.delete_object(Bucket=name, Key=f"store/runs/{run.run_id}.json"),
        lambda: client.put_object(Bucket=name, Key="elsewhere", Body=b""),
        lambda: client.put_object(Bucket=f"{name}-models", Key="prod/model.onnx", Body=b""),
    ):
        with pytest.raises(ClientError, match="AccessDenied"):
            forbidden()

    stray = f"store/blobs/sha256/{'0' * 64}"
    minio.client.put_object(Bucket=name, Key=stray, Body=b"")
    client = act_as("gc")
    assay.collect_garbage(store, delete=True, grace_hours=0)
    assert minio.client.list_objects_v2(Bucket=name, Prefix=stray)["KeyCount"] == 0
    with pytest.raises(ClientError, match="AccessDenied"):
        client.put_object(Bucket=name, Key="store/runs/other.json", Body=b"")


@pytest.mark.parametrize(("without", "health"), [(None, "ok"), ("s3:DeleteObject", "warning")])
def test_doctor_leaves_nothing_behind_under_the_nightlys_policy(
    minio, bucket, act_as, checkup, without, health
):
    act_as("nightly", without)
    found = checkup("store", f"{bucket}/store")
    assert (found.health, without is None or without in found.repair) == (health, True), found.message
    name = bucket.removeprefix("s3://")
    assert minio.client.list_objects_v2(Bucket=name)["KeyCount"] == 0
    assert "Uploads" not in minio.client.list_multipart_uploads(Bucket=name, Prefix="store/.assay-check.tmp")


def test_the_gate_needs_only_its_own_policy_and_changes_no_object(minio, bucket, act_as, tmp_path):
    name, store, settings = bucket.removeprefix("s3://"), f"{bucket}/store", assay.Settings(workers=1)
    assay.nightly(plant(tmp_path / "fleet"), store, settings=settings)
    before = minio.client.list_objects_v2(Bucket=name)["Contents"]
    client = act_as("gate")
    report = assay.gate(plant(tmp_path / "checkout", broken="b"), store, html=tmp_path / "page.html")
    assert [one.model for one in report.models if not one.cached] == [*report.gate.worse] == ["b/model.onnx"]
    assert minio.client.list_objects_v2(Bucket=name)["Contents"] == before
    with pytest.raises(ClientError, match="AccessDenied"):
        client.put_object(Bucket=name, Key="store/leases/writer", Body=b"")


@pytest.mark.parametrize("path", sorted(INFRA.glob("ci/*.yml")), ids=lambda path: path.name)
def test_the_gates_command_line_parses_in_each_ci_job(path):
    (line,) = re.findall(r'"(assay gate [^"]*)"', json.dumps(yaml.safe_load(path.read_text())))
    arguments = parse_arguments(shlex.split(line)[1:])
    assert (arguments.command, arguments.store) == ("gate", "s3://assay/store")
