"""Rules for fused attention and embedding operators, where a mask covers the past and the current tokens."""

from assay.graph.extents import UNKNOWN, Dim, quotient
from assay.graph.shapes.facts import Fact, Rules, Site

RULES = Rules()


def _cache(site: Site, index: int, batch: Dim, added: Dim) -> tuple[Dim, Fact]:
    """The total length, and the cache at this input once it has grown along its last axis but one."""
    if not site.has(index):
        return added, Fact()
    if (past := site.fact(index).shape) is None:
        return UNKNOWN, Fact()
    site.equal(batch, past[-4])
    total = past[-2] + added
    return total, Fact((*past[:-2], total, past[-1]))


def _caches(site: Site, index: int, batch: Dim, added: Dim) -> tuple[Dim, list[Fact]]:
    (total, keys), (other, values) = (_cache(site, at, batch, added) for at in (index, index + 1))
    return site.equal(total, other), [keys, values]


def _padding_mask(site: Site, index: int, batch: Dim, length: Dim, total: Dim) -> None:
    match site.fact(index).shape:
        case (_, _) as mask:
            site.same((batch, total), mask)
        case (_, _, _) as mask:
            site.same((batch, length, total), mask)


def _bias(site: Site, index: int, batch: Dim, length: Dim, total: Dim) -> None:
    if bias := site.fact(index).shape:
        site.broadcast((batch, UNKNOWN, length, total), bias)


@RULES.of("Attention")
def _attention(site: Site) -> list[Fact]:
    query, key, value = map(site.shape, range(3))
    batch = site.equal(site.equal(query[0], key[0]), value[0])
    total, present = _caches(site, 4, batch, site.equal(key[-2], value[-2]))
    _bias(site, 3, batch, query[-2], total)
    width = value[-1]
    if len(query) == 3:
        width = quotient(width, site.integer("kv_num_heads")) * site.integer("q_num_heads")
    return [Fact((*query[:-1], width)), *present]


@RULES.of("ms.Attention ms.QAttention")
def _self_attention(site: Site) -> list[Fact]:
    (batch, length, width), weights = site.shape(0), site.shape(1)
    mask, past = (5, 8) if site.node.op_type == "QAttention" else (3, 4)
    site.equal(width, weights[0])
    total, present = _cache(site, past, batch, length)
    _padding_mask(site, mask, batch, length, total)
    if site.node.op_type == "Attention":
        _bias(site, 5, batch, length, total)
    sizes = site.listed("qkv_hidden_sizes", ())
    return [Fact((batch, length, sizes[-1] if sizes else quotient(weights[1], 3))), present]


@RULES.of("ms.MultiHeadAttention")
def _multi_head_attention(site: Site) -> list[Fact]:
    batch, length, *_ = site.shape(0)
    key = site.shape(1) if site.has(1) else site.shape(0)
    total, present = _caches(site, 6, site.equal(batch, key[0]), key[2 if len(key) == 4 else 1])
    _padding_mask(site, 4, batch, length, total)
    _bias(site, 5, batch, length, total)
    value = site.fact(2).shape or ()
    return [Fact((batch, length, value[-1] if len(value) == 3 else UNKNOWN)), *present]


@RULES.of("ms.GroupQueryAttention")
def _group_query_attention(site: Site) -> list[Fact]:
    batch, length, width = site.shape(0)
    for index in (1, 2):
        if other := site.fact(index).shape:
            site.same((batch, length), other[:2])
    total, present = _caches(site, 3, batch, length)
    if site.has(3) and length != 1:
        site.equal(batch, 1)  # ONNX Runtime adds several tokens to a cache for one sequence only.
    if lengths := site.fact(5).shape:
        site.equal(batch, lengths[0])
    if (stated := site.fact(6).contents) is not None:
        site.equal(stated.item(), total)
    if angles := site.fact(7).shape:
        site.at_least(angles[0], total)
    return [Fact((batch, length, width if site.has(1) else UNKNOWN)), *present]


@RULES.of("RotaryEmbedding ms.RotaryEmbedding")
def _rotary_embedding(site: Site) -> Fact:
    shape = site.shape(0)
    positions = site.fact(1 if site.node.domain == "com.microsoft" else 3).shape
    if positions and len(positions) == 2:
        site.same((shape[0], shape[-2]), positions)
    return Fact(shape)


@RULES.of("ms.EmbedLayerNormalization")
def _embed_layer_norm(site: Site) -> list[Fact]:
    batch, length = site.same(*(shape for index in (0, 1, 7) if (shape := site.fact(index).shape)))
    if positions := site.fact(8).shape:
        site.broadcast((batch, length), positions)
    else:
        site.at_least(site.shape(3)[0], length)
    embedded = Fact((batch, length, site.shape(2)[1]))
    return [embedded, Fact((batch,)), embedded]
