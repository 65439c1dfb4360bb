"""What is wrong with a URL, told from its text alone. No answer repeats a part that could be a secret."""

import re
from ipaddress import IPv6Address
from urllib.parse import unquote

# RFC 3986, appendix B. It splits any text, where urlsplit raises, or drops characters unseen.
_PARTS = re.compile(
    r"(?:(?P<scheme>[^:/?#]+):)?(?://(?P<authority>[^/?#]*))?[^?#]*(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.DOTALL,
)
_HOST_AND_PORT = re.compile(r"(?:\[(?P<address>[^\]]*)\]|(?:[\w\-]++\.?)++)(?::(?P<port>[0-9]{0,5}))?")
_NEEDS_ESCAPING = re.compile(r'[\s\x00-\x1f\x7f\\<>"]|%(?![0-9A-Fa-f]{2})')

_SECRET_NAME = re.compile(
    r"(?:token|signature|credentials?|secret|password|passwd|(?:api|access|secret|private|subscription)key"
    r"|access(?:key)?id)\Z|\A(?:sig|jwt|auth|authorization|bearer|keypairid)\Z"
)
_HARMLESS_TOKEN = re.compile(r"(?:page|next|continuation|pad|bos|eos|unk|sep|cls|mask|per)token\Z")
"""Cursors, and the tokens of a language model."""
_RANDOM_KEY = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[\w\-]{24,}", re.ASCII)


def malformation(url: str) -> str | None:
    """Why the text is not an absolute HTTPS URL, as the end of a sentence."""
    parts = _split(url)
    if parts["scheme"].lower() != "https":
        return "does not start with https://"
    if stray := _NEEDS_ESCAPING.search(url):
        return f"has a character that needs percent-encoding, at position {stray.start() + 1}"
    place = _HOST_AND_PORT.fullmatch(parts["authority"].rpartition("@")[2])
    if place is None or (place["address"] is not None and not _is_ipv6(place["address"])):
        return "has no well-formed host and port"
    return "has a port above 65535" if int(place["port"] or 0) > 2**16 - 1 else None


def has_credentials(url: str) -> bool:
    return "@" in _split(url)["authority"]


def token_parameters(url: str) -> list[str]:
    """The names of the parameters that grant access. OAuth puts some in the fragment."""
    parts = _split(url)
    fields = re.split("[&;?]", parts["query"])
    fields += (field for field in re.split("[&;?]", parts["fragment"]) if "=" in field)
    pairs = (map(unquote, field.partition("=")) for field in fields)
    return list(dict.fromkeys(name for name, _, value in pairs if _grants_access(name, value)))


def _split(url: str) -> dict[str, str]:
    match = _PARTS.fullmatch(url)
    assert match is not None
    return match.groupdict("")


def _is_ipv6(text: str) -> bool:
    try:
        IPv6Address(text)
    except ValueError:
        return False
    return True


def _grants_access(name: str, value: str) -> bool:
    letters = re.sub("[^a-z0-9]", "", name.lower())
    if letters == "key":
        # Some services call their API key just that, and others mean the name of an entry.
        return _RANDOM_KEY.fullmatch(value) is not None
    return _SECRET_NAME.search(letters) is not None and _HARMLESS_TOKEN.search(letters) is None
