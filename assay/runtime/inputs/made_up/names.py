"""What the conventional names of inputs and dimensions suggest. The graph's own evidence comes first."""

import re
from collections.abc import Sequence


def words(name: str) -> list[str]:
    """`inputIds:0` has the words input, ids and 0."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)]


class Hint:
    """Names that hold one of these words or phrases."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(rf"\b(?:{pattern})\b")

    def __contains__(self, name: str) -> bool:
        return self._pattern.search(" ".join(words(name))) is not None


# Inputs
MASK = Hint(r"\w*masks?")
INVERTED_MASK = Hint(r"padding mask|pad mask|masked pos")
PADDING_MASK = Hint(r"(?<!global )(?:attention|attn|padding|pad|input|src) mask|^masks?$")
USUAL_MASK = Hint(r"attention mask|input mask")
"""Those in which everyone marks a real position with 1."""
POSITIONS = Hint(r"positions?|pos ids")
SEGMENTS = Hint(r"token types?|type ids|segments?")
TOKENS = Hint(r"input ids|tokens|token ids|inputs? embeds|^ids$|^input$|^x$")
LENGTHS = Hint(r"\w*lengths?|lens?|seqlens?|num (?:frames|samples|tokens)")
CACHE = Hint(r"past|\w*cache|kv")
PRESENT = Hint(r"presents?|past|\w*cache|kv")
LOGITS = Hint(r"logits?|probs|probabilities|scores")
CACHE_SWITCH = Hint(r"use (?:cache|past)")
TRAINING_SWITCH = Hint(r"train(?:ing)?")
SAMPLE_RATE = Hint(r"sr|sampl(?:e|ing) rate")
POSITIVE = Hint(r"scales?|speed|temperature|sigmas?|std|variance|eps|epsilon|rate|time ?steps?|penalty")
IMAGE_SIZE = Hint(r"(?:image|img|im|orig|original|target) (?:sizes?|shapes?)")
TEXT = Hint(r"texts?|sentences?|prompts?|query|queries|documents?")
ENCODER = Hint(r"encoder|cross")
DECODER = Hint(r"decoder")
TOTAL = Hint(r"total")

# Dimensions
BATCH = Hint(r"\w*batch\w*|^(?:bs|bsz)$")
BATCH_LETTER = Hint(r"^[nb]$")
LONG = Hint(r"seq\w*|\w*length|len|time\w*|frames?|samples|tokens|steps|^[tl]$")
CHANNELS = Hint(r"channels?|^c$")
GENERATED = Hint(r"^unk \d+$|dynamic (?:axes|dimension) \d+|dim \d+$|^[su] \d+$")
"""Names that an exporter invented, which say nothing of what the axis is."""


def batch_axis(dims: Sequence[int | str | None]) -> int | None:
    """The axis that is named as the batch. In `[batch, n]` the letter is a length."""
    named = (axis for hint in (BATCH, BATCH_LETTER) for axis, dim in enumerate(dims) if str(dim) in hint)
    return next(named, None)
