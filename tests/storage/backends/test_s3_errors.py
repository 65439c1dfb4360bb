"""Each wrong setting is one line that names its cause and holds no secret."""

import json
import re
import socket
import sys
import traceback
from pathlib import Path

import pytest
from botocore.exceptions import HTTPClientError

from assay.errors import NotFoundError, StorageError, UsageError
from assay.storage.backends.locations import open_backend
from assay.storage.backends.s3 import backend as s3
from assay.storage.backends.s3.errors import request_error
from assay.storage.store import Store
from tests.minio import ACCESS_KEY, SECRET_KEY, free_port
from tests.storage.proxy import Reply, refusal

SECRET = "hunter2"


def complaint(location="s3://bucket/store"):
    with pytest.raises((StorageError, UsageError)) as raised:
        Store.open(location)
    logged = "".join(traceback.format_exception(raised.value))
    assert SECRET not in logged
    assert SECRET_KEY not in logged
    assert len(str(raised.value).splitlines()) == 1
    return str(raised.value)


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def aws_config(no_keys, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


def test_a_wrong_bucket(bucket, minio):
    assert f"the bucket does not exist at {minio.endpoint}" in complaint(f"{bucket}-typo/store")


def test_a_location_that_is_a_file(bucket):
    open_backend(bucket).create("model.onnx", b"x")
    assert "model.onnx is a file, not a prefix" in complaint(f"{bucket}/model.onnx")


def test_a_policy_that_allows_only_the_prefix_is_enough(bucket, proxy):
    denied = proxy.disturb(lambda request: request.path.endswith("/store"), lambda _: Reply(403))
    assert Store.open(f"{bucket}/store").backend.stat("format.json")
    assert len(denied) == 1


def test_a_wrong_bucket_is_not_a_missing_file(bucket):
    with pytest.raises(StorageError, match="bucket does not exist") as raised:
        open_backend(f"{bucket}-typo").read("key")
    assert not isinstance(raised.value, NotFoundError)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("AWS_ACCESS_KEY_ID", SECRET, "does not know the access key"),
        ("AWS_SECRET_ACCESS_KEY", SECRET, "the secret key in these credentials is wrong"),
        ("AWS_SESSION_TOKEN", SECRET, "session token is wrong"),
        ("AWS_SESSION_TOKEN", f"{SECRET}\r", "stray character"),
        ("AWS_ACCESS_KEY_ID", f"{SECRET}\n", "stray character"),
        ("AWS_ACCESS_KEY_ID", f"\ufeff{SECRET}", "access key"),
        ("AWS_SECRET_ACCESS_KEY", "", "AWS_SECRET_ACCESS_KEY is missing"),
        ("AWS_PROFILE", "nightly", "profile 'nightly' does not exist"),
        ("AWS_DEFAULT_REGION", "us east", "region is not a valid name"),
    ],
)
def test_a_wrong_variable(bucket, name, value, cause, monkeypatch):
    monkeypatch.setenv(name, value)
    assert cause in complaint(bucket)


def test_no_credentials(no_keys):
    assert "no credentials were found" in complaint()


def test_a_config_file_that_cannot_be_parsed(aws_config):
    aws_config.write_text(f"aws_secret_access_key = {SECRET}\n")
    assert f"{aws_config} cannot be parsed" in complaint()


def test_a_credential_process_that_fails(aws_config, tmp_path):
    (tmp_path / "keys.py").write_text(f"raise SystemExit('{SECRET}')")
    aws_config.write_text(f'[default]\ncredential_process = "{sys.executable}" "{tmp_path}/keys.py"\n')
    assert "credential_process" in complaint()


def test_a_role_whose_service_cannot_be_reached(aws_config, monkeypatch):
    aws_config.write_text(
        f"[profile keys]\naws_access_key_id = id\naws_secret_access_key = {SECRET}\n"
        "[default]\nregion = us-east-1\nsource_profile = keys\nrole_arn = arn:aws:iam::123456789012:role/ci\n"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "the service that issues the credentials cannot be reached" in complaint()


def test_the_rest_of_the_credential_chain_works(bucket, minio, aws_config, tmp_path, monkeypatch):
    keys = {"Version": 1, "AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY}
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    aws_config.write_text(
        f'[profile ci]\ncredential_process = cat "{tmp_path}/keys.json"\nendpoint_url = {minio.endpoint}\n'
    )
    monkeypatch.setenv("AWS_PROFILE", "ci")
    store = Store.open(bucket)
    assert store.read_blob(store.put_blob(b"abc")) == b"abc"


@pytest.mark.parametrize(
    "endpoint",
    [
        "127.0.0.1:9",
        "http://",
        "http://127.0.0.1:port",
        "http://127.0.0.1:99999",
        "http://[::1",
        "http://127.0.0.1:9\r",
        "ftp://127.0.0.1:9",
        f"me:{SECRET}@127.0.0.1:9",
    ],
)
def test_a_malformed_endpoint(endpoint, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    assert "the endpoint is not a valid URL" in complaint()


@pytest.mark.parametrize("login", ["", f"me:{SECRET}@"])
def test_an_endpoint_that_refuses_connections(login, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{login}{address}")
    assert f"http://{address} cannot be reached" in complaint()


def test_an_endpoint_that_accepts_and_never_answers(impostor, monkeypatch):
    monkeypatch.setattr(s3, "CHECK_TIMEOUT_S", 0.3)
    impostor.answer = impostor.stay_silent
    assert f"{impostor.endpoint} does not answer" in complaint()


def test_https_to_a_plain_server(bucket, minio, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", minio.endpoint.replace("http", "https"))
    assert "TLS connection" in complaint(bucket)


@pytest.mark.parametrize(
    "reply",
    [
        Reply(200, b"<html><body>Welcome</body></html>"),
        Reply(200, b"<!doctype html><html><meta charset=utf-8>Console"),
        Reply(200, b'{"status": "ok"}'),
        Reply(200),
        Reply(404, b"<html><body>Not found</body></html>"),
        Reply(400, b"Client sent an HTTP request to an HTTPS server."),
        Reply(302, headers={"Location": "/login"}),
    ],
    ids=["xhtml", "html", "json", "empty", "404", "tls", "redirect"],
)
def test_a_web_server_that_is_not_s3(impostor, reply):
    impostor.answer = lambda _: reply
    assert "does not answer as S3 does" in complaint()


def test_endless_redirects_are_told_wherever_the_recursion_ends():
    told = request_error(HTTPClientError(error=RecursionError()), "list", "s3://bucket", "http://127.0.0.1:9")
    assert "does not answer as S3 does" in str(told)


def test_credentials_that_may_only_read(bucket, proxy):
    Store.open(bucket)
    proxy.disturb(
        lambda request: request.method in ("PUT", "POST"), lambda _: refusal(403, "AccessDenied"), 9
    )
    assert f"Cannot write {bucket}: access is denied" in complaint(bucket)
    assert Store.open(bucket, create=False).location == bucket


def test_a_refusal_is_not_retried(impostor):
    impostor.answer = lambda _: refusal(403, "AccessDenied")
    assert "access is denied" in complaint()
    assert len(impostor.requests) == 1


def test_an_unknown_refusal_is_quoted_without_its_tokens(impostor):
    impostor.answer = lambda _: refusal(400, "OddError", f"Token {SECRET * 5}\nis unwelcome.")
    assert "OddError (Token ... is unwelcome)" in complaint()


EXPIRED = refusal(400, "ExpiredToken", "The provided token has expired.")
KEY = "arn:aws:kms:us-east-1:111122223333:key/1234abcd-12ab-34cd-56ef-1234567890ab"
NO_KEY = (
    "The ciphertext refers to a customer master key that does not exist, does not exist in this region, "
    "or you are not allowed to access."
)


def kms_denial(action):
    return refusal(
        403,
        "AccessDenied",
        f"User: arn:aws:sts::111122223333:assumed-role/nightly/{SECRET} is not authorized to perform: "
        f"{action} on resource: {KEY} because no identity-based policy allows the {action} action",
    )


def test_a_token_that_expires_is_named_though_head_gets_no_body(impostor):
    impostor.answer, backend = lambda _: EXPIRED, open_backend("s3://bucket/store")
    for use in (
        lambda: backend.stat("a"),
        lambda: backend.sizes(["a", "b"]),
        lambda: backend.create("a", b""),
    ):
        impostor.requests.clear()
        with pytest.raises(StorageError, match="session token is wrong or has expired"):
            use()
        assert impostor.requests[0].method == "HEAD"


def test_a_wrong_secret_is_named_on_head_too(bucket, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    with pytest.raises(StorageError, match="the secret key in these credentials is wrong"):
        open_backend(bucket).stat("a")


def test_a_head_that_is_refused_once_and_throttling_by_kms_are_got_over(bucket, proxy):
    backend = open_backend(bucket)
    backend.create_many({"empty": b"", "full": b"abc"})
    for key, size in {"empty": 0, "full": 3, "absent": None}.items():
        refused = proxy.disturb(lambda request: request.method == "HEAD", lambda _: Reply(403))
        assert (getattr(backend.stat(key), "size", None), len(refused)) == (size, 1)
    slow = refusal(400, "KMS.ThrottlingException", "Rate exceeded")
    refused = proxy.disturb(lambda request: request.method == "GET", lambda _: slow, 2)
    assert (backend.read("full"), len(refused)) == (b"abc", 2)


def test_a_refusal_of_kms_asks_for_the_rights_of_the_shipped_policy_and_not_those_of_s3(impostor):
    def told(reply):
        impostor.answer = lambda _: reply
        return complaint()

    def rights_asked(reply):
        return set(re.findall(r"(?:kms|s3):[A-Z]\w+", told(reply)))

    policy = json.loads((Path(__file__).resolve().parents[3] / "infra/policies/kms.json").read_text())
    allowed = {action for statement in policy["Statement"] for action in statement["Action"]}
    assert rights_asked(kms_denial("kms:Decrypt")) == allowed
    assert rights_asked(kms_denial("kms:GenerateDataKey")) == allowed
    assert rights_asked(refusal(403, "AccessDenied", NO_KEY)) == allowed
    # AWS does not always say which service refused.
    assert rights_asked(refusal(403, "AccessDenied", "Access Denied")) > allowed
    assert "KMS key that encrypts it cannot be used" in told(
        refusal(400, "KMS.DisabledException", f"{KEY} is disabled.")
    )
