"""Tell which parts a quantizer or a cast between two parts is there for.

The rule is that of ONNX Runtime's quantizer, so that excluding the same nodes there has the same effect: a
value stays quantized while the node that gives it, or any that reads it, is quantized.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from assay.fidelity.repair.cuts import FLOATS, HALVES, Cuts
from assay.fidelity.repair.parts import Conversion, Part
from assay.fidelity.rounding.lowering import DEQUANTIZE, QUANTIZE
from assay.fidelity.rounding.matching import PRODUCTS
from assay.fidelity.rounding.records import REARRANGING
from assay.formats.graph_index import tensor_of
from assay.topological import reachable

# NNCF puts a layer's quantizer before these, since they keep every value on its step.
_KEEP_CODES = (REARRANGING - {"Cast"}) | {"GlobalMaxPool", "MaxPool", "Slice", "Split"}


def conversions_in(cuts: Cuts, parts: Sequence[Part]) -> Iterator[tuple[str, Conversion]]:
    place_of = {name: place for place, part in enumerate(parts) for name in part.results}
    readers = _readers_in(cuts, parts)
    for name, source in cuts.sources.items():
        root, is_quantized = cuts.root(name), cuts.is_quantized(name)
        if cuts.types.get(name) in HALVES and not is_quantized:
            continue  # Its readers need that type, so it goes with them.
        producer = {place_of[root]} if root in place_of else set()
        if is_quantized or (cuts.types.get(source) in HALVES and cuts.types.get(root) not in HALVES):
            owners = _narrow_readers(cuts, parts, readers, name)
            owners |= producer if is_own_quantizer(cuts, name) else set()
            if owners := owners or readers[name] or producer:
                yield name, Conversion(source, frozenset(owners), rounds=True)
        elif producer:
            yield name, Conversion(source, frozenset(producer), rounds=False)


def is_own_quantizer(cuts: Cuts, name: str) -> bool:
    """Whether a conversion belongs to the part before it, as well as to its readers."""
    source = cuts.sources[name]
    if source in cuts.sources or source not in cuts.ours.producers or not cuts.is_quantized(name):
        return False
    is_integer = cuts.ours.producers[source].node.op_type == DEQUANTIZE
    return is_integer or is_between_quantizers(cuts, source)


def is_between_quantizers(cuts: Cuts, name: str) -> bool:
    """Whether a runtime takes the node that gives this value for an integer operator."""
    step, weights = cuts.ours.producers[name], cuts.ours.weights
    if name in cuts.clamped:
        return True
    stored = (tensor_of(weights[one]) for one in step.reads if one in weights)
    if step.node.op_type == "Add" and any(one is None or one.data_type in FLOATS for one in stored):
        return False
    floats = [one for one in step.reads if cuts.types.get(one) in FLOATS and not cuts.ours.is_static(one)]
    is_quantized = any(one.node.op_type == QUANTIZE for one in cuts.readers[name])
    is_on_codes = bool(floats) and all(_is_decoded(cuts, one) for one in floats)
    return is_on_codes and (is_quantized or step.node.op_type in PRODUCTS)


def _is_decoded(cuts: Cuts, name: str) -> bool:
    while (step := cuts.ours.producers.get(name)) and step.node.op_type in _KEEP_CODES:
        name = step.reads[0]
    return step is not None and step.node.op_type == DEQUANTIZE


def _readers_in(cuts: Cuts, parts: Sequence[Part]) -> Mapping[str, set[int]]:
    """The parts that read each value, or a repetition of it."""
    readers: defaultdict[str, set[int]] = defaultdict(set)
    for place, part in enumerate(parts):
        for name in cuts.operands(list(part.results)):
            readers[name].add(place)
    for name, source in reversed(cuts.sources.items()):
        readers[source] |= readers[name]
    return readers


def _narrow_readers(
    cuts: Cuts, parts: Sequence[Part], readers: Mapping[str, set[int]], name: str
) -> set[int]:
    def onwards(place: int) -> list[int]:
        results = () if parts[place].is_narrow else parts[place].results
        passed = (one for one in results if cuts.ours.producers[one].node.op_type in _KEEP_CODES)
        return [reader for one in passed for reader in readers[one]]

    return {place for place in reachable(readers[name], onwards) if parts[place].is_narrow}
