"""A boto3 client for this process, and requests that outlast passing faults."""

import os
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import boto3
import botocore.session
from botocore.awsrequest import AWSPreparedRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import ClientError, NoCredentialsError
from botocore.httpsession import get_cert_path
from botocore.utils import parse_timestamp

from assay.storage.backends.s3.errors import REQUEST_FAULTS, is_passing, request_error, setup_error, status_of

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_s3.type_defs import HeadObjectOutputTypeDef

Client: TypeAlias = "S3Client"
T = TypeVar("T")

CLIENT_LIFETIME_S = 900
READ_TIMEOUT_S = 30
FIRST_DELAY_S = 0.1
LONGEST_DELAY_S = 5.0

_S3_CONFIG = Config(
    connect_timeout=15,
    read_timeout=READ_TIMEOUT_S,
    max_pool_connections=64,
    tcp_keepalive=True,
    # botocore retries neither a 409 nor a body that breaks off, so `request` does all the retrying.
    retries={"mode": "standard", "total_max_attempts": 1},
    # Many servers reject botocore's default checksum trailers. All of them verify Content-MD5.
    request_checksum_calculation="when_required",
    # The signature covers Content-MD5, and so the body. Hashing it again would cost both ends time.
    s3={"payload_signing_enabled": False},
)
# For the clients that boto3 makes by itself to assume a role, which would wait five minutes.
_CREDENTIALS_CONFIG = Config(
    connect_timeout=3, read_timeout=4, retries={"mode": "standard", "total_max_attempts": 2}
)
_connecting = threading.Lock()


@dataclass(frozen=True, slots=True)
class Patience:
    """A request is given up after so many attempts, or so many seconds after its first fault."""

    attempts: int
    seconds: float


BRIEF = Patience(attempts=6, seconds=3)
FULL = Patience(attempts=9, seconds=45)


@dataclass(frozen=True, eq=False)
class Access:
    client: Client
    credentials: Credentials
    ca_file: str


class _LastHead(threading.local):
    """Where this thread's last HEAD request went, and how it was signed."""

    url = authorization = ""

    def note(self, request: AWSPreparedRequest, **_: object) -> None:
        signature = request.headers.get("Authorization", "")
        self.url = request.url
        self.authorization = signature.decode() if isinstance(signature, bytes) else signature


last_head = _LastHead()


def connect() -> Client:
    return access().client


def access() -> Access:
    """The client for today's environment. Making one costs 0.1 s, so back ends share it."""
    environment = tuple((name, os.environ.get(name)) for name in os.environ if name.startswith("AWS_"))
    # A client is renewed now and then, so that a long-lived worker sees a rotated credentials file.
    period = int(time.monotonic() // CLIENT_LIFETIME_S)
    with _connecting:
        return _access_for((os.getpid(), period, environment))


@lru_cache(maxsize=4)
def _access_for(circumstances: object) -> Access:
    try:
        core = botocore.session.get_session()
        core.set_default_client_config(_CREDENTIALS_CONFIG)
        core.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_moment)
        session = boto3.Session(botocore_session=core)
        client = session.client("s3", config=_S3_CONFIG)
        credentials = session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        credentials.get_frozen_credentials()
    except Exception as error:
        # The credential chain reads users' files and runs their programs, and fails in any type.
        raise setup_error(error) from None
    client.meta.events.register("before-send.s3.HeadObject", last_head.note)
    client.meta.events.register("before-send.s3.PutObject", expect_nothing_if_empty)
    ca_file = core.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    return Access(client, credentials, ca_file or str(get_cert_path(True)))


def _moment(text: str) -> datetime:
    """A listing has a date for each file, and botocore's own reading of them is slow."""
    if isinstance(text, str) and text.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(text)
    return parse_timestamp(text)


def expect_nothing_if_empty(request: AWSPreparedRequest, **_: object) -> None:
    """MinIO answers an empty PUT without the "100 Continue" that botocore asks for.

    Older releases of botocore, such as 1.41, then misread the next answer on that connection, and time out.
    """
    if request.headers.get("Content-Length") == "0" and "Expect" in request.headers:
        del request.headers["Expect"]


def request(action: str, url: str, send: Callable[[Client], T], patience: Patience = FULL) -> T:
    """Call `send` until it succeeds, or raise an error that reads "Cannot `action` `url`: ..."."""
    client = connect()
    attempt, deadline = 1, None
    while True:
        try:
            return send(client)
        except REQUEST_FAULTS as error:
            deadline = deadline or time.monotonic() + patience.seconds
            if not is_passing(error) or attempt >= patience.attempts or time.monotonic() > deadline:
                # botocore's own text can quote a signed header, so it stays out of tracebacks too.
                raise request_error(error, action, url, client.meta.endpoint_url) from None
        pause(attempt)
        attempt += 1


def head(client: Client, bucket: str, key: str) -> "HeadObjectOutputTypeDef":
    """`head_object`, with the cause of a refusal.

    The answer to a HEAD request has no body, so an expired token is a bare 400. A GET request is told why.
    """
    try:
        return client.head_object(Bucket=bucket, Key=key)
    except ClientError as bare:
        if status_of(bare) not in (400, 403):
            raise
        try:
            client.get_object(Bucket=bucket, Key=key, Range="bytes=0-0")["Body"].close()
        except ClientError as explained:
            if status_of(explained) == status_of(bare) or is_passing(explained):
                raise
    return client.head_object(Bucket=bucket, Key=key)  # The credentials may have been renewed since.


def pause(attempt: int) -> None:
    """Wait longer after each attempt, by a random share so that workers do not return in step."""
    time.sleep(min(FIRST_DELAY_S * 2 ** (attempt - 1), LONGEST_DELAY_S) * random.uniform(0.5, 1))
