"""Small requests, signed by botocore and sent over kept-alive connections, for a fraction of boto3's CPU.

This is only a short cut. It goes where boto3 has just gone, and whatever it does not get a plain answer to
is asked again through boto3, which has the retries and the messages.
"""

import http.client
import re
import ssl
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from urllib.parse import quote, urlsplit

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError, ClientError
from botocore.utils import get_environ_proxies

from assay.storage.backends.s3.client import READ_TIMEOUT_S, Access, access, head, last_head, request
from assay.storage.backends.s3.errors import status_of

_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^ ,]+/\d{8}/([^/]*)/s3/aws4_request")
_PROBE = ".assay-check.tmp"


class Direct:
    def __init__(self, granted: Access, root_url: str, region: str) -> None:
        self._access, self._root_url, self._region = granted, root_url, region
        self._parts = urlsplit(root_url)
        self._tls = (
            ssl.create_default_context(cafile=granted.ca_file) if self._parts.scheme == "https" else None
        )
        self._idle: deque[http.client.HTTPConnection] = deque()

    def send(
        self, method: str, key: str, headers: Mapping[str, str], body: bytes | None = None
    ) -> http.client.HTTPResponse | None:
        """The reply, with its body read. None if there is none."""
        connection, name = self._connection(), quote(key, safe="/~")
        try:
            signed = AWSRequest(method, self._root_url + name, dict(headers), body)
            signed.context["client_config"] = self._access.client.meta.config
            credentials = self._access.credentials.get_frozen_credentials()
            S3SigV4Auth(credentials, "s3", self._region).add_auth(signed)
            connection.request(method, self._parts.path + name, body, dict(signed.headers.items()))
            reply = connection.getresponse()
            reply.read()
        except (OSError, ValueError, http.client.HTTPException, BotoCoreError, ClientError):
            connection.close()
            return None
        self._idle.append(connection)
        return reply

    def _connection(self) -> http.client.HTTPConnection:
        with suppress(IndexError):
            return self._idle.pop()
        if self._tls:
            return http.client.HTTPSConnection(self._parts.netloc, timeout=READ_TIMEOUT_S, context=self._tls)
        return http.client.HTTPConnection(self._parts.netloc, timeout=READ_TIMEOUT_S)

    def __del__(self) -> None:
        for connection in getattr(self, "_idle", ()):
            connection.close()


def direct_to(bucket: str, root: str) -> Direct | None:
    """For the keys under `root`. None behind a proxy, or where boto3 signs in some other way."""
    return _direct_to(access(), bucket, root)


@lru_cache(maxsize=8)
def _direct_to(granted: Access, bucket: str, root: str) -> Direct | None:
    def probe(_: object) -> None:
        try:
            head(granted.client, bucket, root + _PROBE)
        except ClientError as error:
            if status_of(error) not in (403, 404):
                raise

    # Only a real request shows the address and the region that boto3 settles on.
    request("open", f"s3://{bucket}/{root}", probe)
    url, scope = last_head.url, _SCOPE.match(last_head.authorization)
    if not scope or not url.endswith(_PROBE) or urlsplit(url).scheme in get_environ_proxies(url):
        return None
    try:
        return Direct(granted, url.removesuffix(_PROBE), scope[1])
    except OSError:
        return None
