"""The baseline's node that a quantizer or a converter has to leave alone, to mend one of the candidate's."""

from assay.fidelity.locate.blame import Blame, Suspect
from assay.fidelity.locate.conversions import CONVERSIONS, before_conversion, family_of
from assay.formats.graph_index import GraphIndex, Step
from assay.topological import reachable

_PRODUCTS = frozenset({"MatMul", "Gemm", "Conv"})


def counterpart_of(blame: Blame, suspect: Suspect, *, is_fault: bool) -> Step:
    """After a change of precision, that is not always the node that gives the paired value."""
    ours, theirs = blame.candidate.index, blame.baseline.index
    paired = theirs.producers[blame.pairs[suspect.value]]
    if not blame.changes_precision:
        return paired
    step = suspect.step
    if step.node.op_type in CONVERSIONS or not (is_fault or _is_quantized(ours, step)):
        # A float node shows the error of the quantizer before it.
        decoders = (one for one in suspect.segment if one.depth and one.node.op_type == "DequantizeLinear")
        step = next(filter(None, (_quantized_beside(ours, one.writes[0]) for one in decoders)), step)
    if step.node.op_type in CONVERSIONS:
        return paired
    # ONNX Runtime's quantizer adds a suffix to a node's name, and turns a Gemm into a MatMul.
    stem = step.node.name.partition("_quant")[0]
    names = {step.node.name, stem, stem.removesuffix("_MatMul")} - {""}
    onwards = reachable([step], lambda one: () if _paired(blame, one) else _readers(ours, one.writes))
    ends = [theirs.producers[name] for one in onwards for name in _paired(blame, one)]
    near = [*ends, *(need for one in ends for need in one.needs if need.depth)]
    alike = [one for one in near if _family(one) == _family(step)]
    namesakes = (one for one in theirs.steps if one.node.name in names and _family(one) == _family(step))
    return next(namesakes, None) or next(iter(alike), paired)


def _paired(blame: Blame, step: Step) -> list[str]:
    names = (blame.pairs.get(name, "") for name in step.writes)
    return [name for name in names if name in blame.baseline.index.producers]


def _family(step: Step) -> str:
    return "MatMul" if (family := family_of(step)) == "Gemm" else family


def _quantized_beside(index: GraphIndex, value: str) -> Step | None:
    """The node on whose account a value is quantized: the one that gives it, or else one that reads it."""
    source = value
    while (earlier := before_conversion(index, source)) is not None:
        source = earlier
    sides = [*filter(None, [index.producers.get(source)]), *_readers(index, [value])]
    real = [one for one in sides if one.node.op_type not in CONVERSIONS]
    return next((one for one in real if _is_quantized(index, one)), None)


def _is_quantized(index: GraphIndex, step: Step) -> bool:
    if family_of(step) != step.node.op_type:
        return True
    operands = step.reads[:2] if step.node.op_type in _PRODUCTS | {"Add", "Mul"} else step.reads[:1]
    producers = [index.producers.get(name) for name in operands]
    return all(one and one.node.op_type == "DequantizeLinear" for one in producers)


def _readers(index: GraphIndex, names: list[str]) -> list[Step]:
    return [step for step in index.steps if not set(names).isdisjoint(step.reads)]
