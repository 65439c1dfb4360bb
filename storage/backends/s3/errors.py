"""What went wrong with S3: whether it may pass, and one line for the user with no secret in it."""

import re
from urllib.parse import urlsplit

import urllib3.exceptions
from botocore import exceptions as boto
from botocore.parsers import ResponseParserError

from assay.errors import OutageError, StorageError, UsageError
from assay.storage.backends.disk import shown

# A web server that redirects every request sends botocore's search for the region into recursion.
REQUEST_FAULTS = (
    boto.BotoCoreError,
    boto.ClientError,
    ResponseParserError,
    urllib3.exceptions.HTTPError,
    RecursionError,
    ValueError,
)

NOT_S3 = "{endpoint} does not answer as S3 does. Set AWS_ENDPOINT_URL to the address and port of the S3 API"
SILENT = "{endpoint} does not answer. Check AWS_ENDPOINT_URL, the network and that the server is well"

_KEYS = "Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile in use"
_NO_CREDENTIALS = (
    "no credentials were found. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile "
    "in AWS_PROFILE"
)
_MALFORMED_ENDPOINT = (
    "the endpoint is not a valid URL. Write AWS_ENDPOINT_URL as http://host:port or https://host"
)
_DENIED = (
    "access is denied. Use credentials that allow s3:ListBucket and s3:GetObject there, and for a store "
    "s3:PutObject too, and for `assay store gc` s3:DeleteObject. A bucket with SSE-KMS also needs "
    "kms:Decrypt and kms:GenerateDataKey on its key"
)
_KMS_DENIED = (
    "these credentials may not use the KMS key that encrypts it. Allow them kms:Decrypt, and for a store "
    "kms:GenerateDataKey too, in their own policy and in the key's"
)
_KMS_UNUSABLE = (
    "the KMS key that encrypts it cannot be used ({code}). Check that the key exists in the bucket's region, "
    "is enabled, and is not about to be deleted"
)
# S3 passes a denial of KMS's on under its own code, so only the message tells the two apart.
_NAMES_KMS = re.compile(r"perform: kms:|ciphertext refers to a customer master key")
_FULL = "the server's disk or the bucket's quota is full. Free some space and run again"
_BAD_TOKEN = "the session token is wrong or has expired. Sign in again, or unset AWS_SESSION_TOKEN"
_WRONG_REGION = "the bucket is in another region. Set AWS_DEFAULT_REGION to it"
_CAUSES = {
    "NoSuchBucket": "the bucket does not exist at {endpoint}. Check its name and AWS_ENDPOINT_URL",
    "InvalidBucketName": "the server does not allow that bucket name. Check its spelling",
    "InvalidAccessKeyId": "{endpoint} does not know the access key in these credentials. " + _KEYS,
    "SignatureDoesNotMatch": "the secret key in these credentials is wrong. " + _KEYS,
    "ExpiredToken": _BAD_TOKEN,
    "InvalidToken": _BAD_TOKEN,
    "InvalidTokenId": _BAD_TOKEN,
    "TokenRefreshRequired": _BAD_TOKEN,
    "KMS.AccessDeniedException": _KMS_DENIED,
    "AccessDenied": _DENIED,
    "AllAccessDisabled": _DENIED,
    "403": _DENIED,
    "RequestTimeTooSkewed": "this machine's clock is too far from the server's. Set the clock",
    "AuthorizationHeaderMalformed": "the region or the access key is wrong. Check AWS_DEFAULT_REGION and "
    "AWS_ACCESS_KEY_ID",
    "PermanentRedirect": _WRONG_REGION,
    "IllegalLocationConstraintException": _WRONG_REGION,
    "InvalidObjectState": "the object is archived. Restore it from its storage class first",
    "XMinioStorageFull": _FULL,
    "XMinioAdminBucketQuotaExceeded": _FULL,
    "QuotaExceeded": _FULL,
    "507": _FULL,
}
_PASSING_STATUSES = frozenset({408, 409, 429, 500, 502, 503, 504})
_PASSING_CODES = frozenset(
    {"BadDigest", "IncompleteBody", "InternalError", "MalformedXML", "RequestTimeout", "SlowDown"}
    | {"KMS.ThrottlingException", "ThrottlingException"}
)
# Servers do not check the list of parts that completes an upload against a checksum. Assay's lists are
# well-formed, so one that is refused in these ways was spoiled on its way.
_SPOILED_PART_LIST = frozenset({"InvalidArgument", "InvalidPartOrder", "InvalidRequest"})
_BROKEN_CONNECTION = (
    boto.ConnectionClosedError,
    boto.ResponseStreamingError,
    boto.IncompleteReadError,
    boto.FlexibleChecksumError,
    urllib3.exceptions.HTTPError,
)
_TIMEOUTS = (boto.ConnectTimeoutError, boto.ReadTimeoutError)
_UNREACHABLE = (boto.EndpointConnectionError, boto.ProxyConnectionError)
# A server never sees the secret key, but it may quote a key id, a signature or a token.
_TOKEN = re.compile(r"[\w/+=%-]{20,}")


def code_of(error: boto.ClientError) -> str:
    """S3's name for the error; an answer without a body has its status number instead."""
    return str(error.response.get("Error", {}).get("Code") or status_of(error))


def status_of(error: boto.ClientError) -> int:
    return error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)


def is_missing(error: boto.ClientError) -> bool:
    return code_of(error) in ("NoSuchKey", "404")


def is_passing(error: Exception) -> bool:
    if isinstance(error, boto.ClientError):
        if error.operation_name == "CompleteMultipartUpload" and code_of(error) in _SPOILED_PART_LIST:
            return True
        return status_of(error) in _PASSING_STATUSES or code_of(error) in _PASSING_CODES
    if isinstance(error, boto.SSLError):
        return "EOF" in str(error)
    return isinstance(error, (*_BROKEN_CONNECTION, *_TIMEOUTS, *_UNREACHABLE))


def failure(action: str, url: str, cause: str, endpoint: str) -> StorageError:
    return StorageError(f"Cannot {action} {shown(url)}: {cause.replace('{endpoint}', _origin(endpoint))}.")


def request_error(error: Exception, action: str, url: str, endpoint: str) -> StorageError:
    cause = _refusal(error) if isinstance(error, boto.ClientError) else _breakdown(error)
    refused = failure(action, url, cause, endpoint)
    return OutageError(*refused.args) if is_passing(error) else refused


def setup_error(error: Exception) -> UsageError:
    return UsageError(f"Cannot use S3: {_misconfiguration(error)}.")


def _refusal(error: boto.ClientError) -> str:
    code, status = code_of(error), status_of(error)
    message = " ".join(str(error.response.get("Error", {}).get("Message") or "").split())
    if code == "AccessDenied" and _NAMES_KMS.search(message):
        return _KMS_DENIED
    if code in _CAUSES:
        return _CAUSES[code]
    # botocore reports a 200 whose body is not XML as a 500.
    if code == "500" and not error.response.get("ResponseMetadata", {}).get("RequestId"):
        return NOT_S3
    if is_passing(error):
        return f"{{endpoint}} keeps failing with HTTP {status}. Check the server and run again"
    if code.isdigit():
        return f"the answer was HTTP {status}; {NOT_S3}"
    if code.startswith("KMS."):
        return _KMS_UNUSABLE.format(code=shown(code[:60]))
    message = _TOKEN.sub("...", message)
    return (
        f"{{endpoint}} refused with {shown(code[:60])} ({shown(message[:200].rstrip('.'))}). "
        "Check the location and the server's settings"
    )


def _breakdown(error: Exception) -> str:
    if isinstance(error, _TIMEOUTS):
        return SILENT
    if isinstance(error, boto.ProxyConnectionError):
        return "the proxy cannot be reached. Check HTTP_PROXY, HTTPS_PROXY and NO_PROXY"
    if isinstance(error, boto.EndpointConnectionError):
        return "{endpoint} cannot be reached. Check AWS_ENDPOINT_URL, the network and that the server runs"
    if isinstance(error, boto.SSLError):
        return (
            "the TLS connection to {endpoint} failed. Name the server's certificate authority in "
            "AWS_CA_BUNDLE, or use http:// in AWS_ENDPOINT_URL if it has no TLS"
        )
    if isinstance(error, _BROKEN_CONNECTION):
        return "the connection to {endpoint} keeps breaking. Check AWS_ENDPOINT_URL and the network"
    # botocore wraps the error if the recursion happens to end while a request is being sent.
    wrapped = error.kwargs.get("error") if isinstance(error, boto.HTTPClientError) else None
    if isinstance(wrapped or error, ResponseParserError | RecursionError):
        return NOT_S3
    if isinstance(error, UnicodeError) or "Invalid header value" in str(error):
        return "the name or the credentials hold a stray character, such as a line break. " + _KEYS
    return _misconfiguration(error)


def _misconfiguration(error: Exception) -> str:
    if isinstance(error, boto.NoCredentialsError):
        return _NO_CREDENTIALS
    if isinstance(error, boto.PartialCredentialsError):
        return f"the credentials are incomplete: {error.kwargs['cred_var']} is missing. Set it"
    if isinstance(error, boto.ProfileNotFound):
        return f"the AWS profile {error.kwargs['profile']!r} does not exist. Check AWS_PROFILE"
    if isinstance(error, boto.ConfigParseError):
        return (
            f"{shown(error.kwargs['path'])} cannot be parsed. Mend it, and save it as UTF-8 without a "
            "byte-order mark"
        )
    if isinstance(error, boto.CredentialRetrievalError) and error.kwargs["provider"] == "custom-process":
        return "the profile's credential_process failed. Run that command by hand to see why"
    if isinstance(error, (*_TIMEOUTS, *_UNREACHABLE)):
        return (
            "the service that issues the credentials cannot be reached. Check the network, and "
            "AWS_ENDPOINT_URL, which boto3 uses for that service too"
        )
    if isinstance(error, boto.InvalidRegionError):
        return "the region is not a valid name. Set AWS_DEFAULT_REGION to one such as us-east-1"
    if isinstance(error, boto.SSOError | boto.TokenRetrievalError):
        return "the single sign-on session is missing or has expired. Run `aws sso login`"
    if isinstance(error, boto.EndpointResolutionError) or _endpoint_is_malformed(error):
        return _MALFORMED_ENDPOINT
    kind = _TOKEN.sub("...", code_of(error)) if isinstance(error, boto.ClientError) else type(error).__name__
    return (
        f"boto3 could not get credentials or apply its settings ({kind}). "
        "Check the AWS_* variables and the profile in use"
    )


def _endpoint_is_malformed(error: Exception) -> bool:
    return isinstance(error, ValueError) and bool(re.search(r"endpoint|\bport\b|IPv6", str(error), re.I))


def _origin(endpoint: str) -> str:
    """The scheme, host and port alone: the rest of a URL may hold a password."""
    try:
        parts = urlsplit(endpoint)
        parts.port  # noqa: B018  (raises when a slash in a password makes it look like the port)
    except ValueError:
        return "the endpoint"
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
