"""The seeds of generated values. Stored workloads rely on the derivation, so it can never change."""

import hashlib

from assay.errors import InvalidModelError


def derive_seed(group_seed: int, name: str) -> int:
    """The seed of the port `name` within a group."""
    check_seed(group_seed)
    message = group_seed.to_bytes(4, "big") + name.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.sha256(message).digest()[:4], "big")


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**32:
        raise InvalidModelError(f"The seed {seed} is out of range. Use one from 0 to 4294967295.")
