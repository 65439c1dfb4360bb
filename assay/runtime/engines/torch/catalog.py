"""The Torch callables that a stranger's graph may name: operations on tensors, and torch.nn's layers.

A name is never followed attribute by attribute. It is one of a few namespaces and one public member, which
ATen's own schema must show to turn tensors into tensors, or which is listed here.
"""

import re
from collections.abc import Callable
from typing import Any

import torch

from assay.errors import UnsupportedModelError
from assay.protocol.findings import quote

_ATEN = "torch.ops.aten"

_FACTORIES = """arange bartlett_window blackman_window empty eye full hamming_window hann_window kaiser_window
    linspace logspace ones rand randint randn randperm scalar_tensor tril_indices triu_indices zeros"""
_COMPOSED_FUNCTIONS = """adaptive_max_pool1d_with_indices adaptive_max_pool2d_with_indices
    adaptive_max_pool3d_with_indices affine_grid cross_entropy dropout1d dropout2d dropout3d fold
    gaussian_nll_loss grid_sample gumbel_softmax interpolate local_response_norm logsigmoid lp_pool1d
    lp_pool2d lp_pool3d max_unpool1d multi_head_attention_forward multilabel_soft_margin_loss normalize
    softmin softsign tanhshrink upsample upsample_bilinear upsample_nearest"""
_CASTS = "bfloat16 bool byte cdouble cfloat char double float half int long short type"

# Each namespace, ATen's prefix for its members, and the members that no schema vouches for.
_NAMESPACES: dict[str, tuple[object, str, list[str]]] = {
    "torch": (torch, "", f"{_FACTORIES} asarray tensor unique unravel_index".split()),
    "torch.Tensor": (torch.Tensor, "", f"{_CASTS} new_tensor unique".split()),
    "torch.nn.functional": (torch.nn.functional, "", _COMPOSED_FUNCTIONS.split()),
    "torch.fft": (torch.fft, "fft_", ["fftfreq", "rfftfreq"]),
    "torch.linalg": (torch.linalg, "linalg_", []),
    "torch.special": (torch.special, "special_", []),
    _ATEN: (torch.ops.aten, "", _FACTORIES.split()),
}
# These have such a schema, and work on storage, devices, gradients or one back end's packed buffers.
_NOT_ARITHMETIC = re.compile(
    r"(set|cuda|pin_memory|grad|requires_grad)_?"
    r"|(resize|cudnn|miopen|mkldnn|fbgemm|quantized|sparse|to_sparse|to_mkldnn).*"
    r"|.*backward.*"
)


def tensor_operation(name: str) -> Callable[..., Any]:
    space, _, member = name.rpartition(".")
    overload = None
    if space.rpartition(".")[0] == _ATEN:
        space, member, overload = _ATEN, space.rpartition(".")[2], member
    found: Any = None
    if space in _NAMESPACES and not member.startswith("_") and not _NOT_ARITHMETIC.fullmatch(member):
        owner, prefix, listed = _NAMESPACES[space]
        if member in listed or _maps_tensors(prefix + member):
            found = getattr(owner, member, None)
    if found is not None and overload is not None:
        found = getattr(found, overload) if overload in found.overloads() else None
    if not callable(found):
        raise _refusal(name, "a public tensor operation")
    operation: Callable[..., Any] = found
    return operation


def layer_class(name: str) -> Callable[..., Any]:
    """A class that torch.nn exports, by that name or by the one of the file that defines it."""
    space, _, member = name.rpartition(".")
    found = vars(torch.nn).get(member)
    if (
        not member.startswith("_")
        and isinstance(found, type)
        and issubclass(found, torch.nn.Module)
        and found.__module__.startswith("torch.nn.modules.")
        and space in ("torch.nn", "torch.nn.modules", found.__module__)
    ):
        return found
    raise _refusal(name, "a layer class in torch.nn")


def _maps_tensors(name: str) -> bool:
    packet = getattr(torch.ops.aten, name, None)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        return False
    return any(
        any(_holds_tensors(argument) and not argument.is_out for argument in schema.arguments)
        and schema.returns
        and all(map(_holds_tensors, schema.returns))
        for schema in (getattr(packet, overload)._schema for overload in packet.overloads())
    )


def _holds_tensors(argument: Any) -> bool:
    return str(argument.type) in ("Tensor", "List[Tensor]")


def _refusal(name: str, wanted: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"Assay does not call {quote(name)}, which is not {wanted} of torch {torch.__version__}. "
        "Correct the name, or define the operator by inline source."
    )
