"""What the names that tools give to variants say of their baselines."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import pairwise

_HALF = r"b?f(?:p|loat)?16|half"
_FULL = r"f(?:p|loat)?32|float|full[-_]?precision|unquantized"
_QUANTIZED = (
    r"q?u?int(?:2|4|8|16)(?:f16|fp16)?|[qiu][248](?:f16|f32|fp16)?|bnb4|nf4|fp[48]|[248][-_]?bits?|w[248](?:a(?:4|8|16))?"
    r"|[su]8[su]8|a(?:8|16)w[48]|quant(?:i[sz]ed|i[sz]ation)?|qdq|qop(?:erator)?|ptq|qat|gptq|awq|hqq|smoothquant|mixed[-_]?precision"
)
_OPTIMIZED = r"o[1-4]|opt|optimi[sz]ed|sim|slim|simplified|fused|folded|infer|with_runtime_opt"
# These only qualify one of the above, as in `model_qint8_avx512_vnni`.
_DETAILS = (
    r"avx2|avx512|vnni|arm64|dynamic|static|dyn|per[-_]?(?:channel|tensor)|cpu|gpu|cuda|rtn|entropy|percentile"
    r"|minmax|calibrated|a?sym(?:metric)?|full|integer|range|weights?|only|ort|nncf"
)
# A quarter of a year, ozone, or the network's own size.
_AMBIGUOUS = r"[qiu][248]|f16|f32|half|o[1-4]|slim|infer"


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![a-z0-9])(?:{pattern})(?![a-z0-9])")


_SAYS_HALF, _SAYS_FULL, _SAYS_QUANTIZED, _SAYS_DETAILS = map(_words, (_HALF, _FULL, _QUANTIZED, _DETAILS))
_SAYS_ANY = _words("|".join((_HALF, _FULL, _QUANTIZED, _OPTIMIZED)))
_SAYS_AMBIGUOUS = _words(_AMBIGUOUS)
_JOINED = re.compile(r"(?<=[a-z])(?<![^a-z][qub])(?<!^[qub])(?<!qu)(?=(?:int8|fp16|quantized)\.)")
_VERSION = re.compile(r"(?P<above>(?:.*/)?)v?(?P<number>0|[1-9][0-9]{0,17})(?P<below>/[^/]+)", re.IGNORECASE)
_BESIDE_MODEL = re.compile(r"model[-_.].+\.(onnx|ort)", re.IGNORECASE)
# A folder of numbered models that are no versions would otherwise make one long chain of tasks.
_NEWEST_VERSIONS = 10


@dataclass(frozen=True)
class _Name:
    model: str
    network: tuple[str, ...]
    """Its path, less every word that states a precision or an optimization."""
    rank: tuple[int, int, int]
    """How far it is from the original: by its bits, by how many such words it has, and by its format."""


def baselines_by_name(models: Collection[str]) -> dict[str, str]:
    """A variant has the original of its network, and any other numbered version the one before it."""
    networks = defaultdict[tuple[str, ...], list[_Name]](list)
    for model in models:
        if model.lower().endswith((".onnx", ".ort")):
            networks[(name := _read(model)).network].append(name)
    found = {}
    for names in networks.values():
        for name in names:
            if options := [one for one in names if _may_come_from(name, one)]:
                found[name.model] = min(
                    options, key=lambda one: (one.rank, -_shared_path(name, one), one.model)
                ).model
    by_folded_id = {model.lower(): model for model in models}
    for model in (one for one in models if one not in found):
        if usual := _original_beside(model, by_folded_id):
            found[model] = usual
    return _earlier_versions([one for one in models if one not in found]) | found


def is_stated(model: str, baseline: str) -> bool:
    """Whether its name says that it is a variant of that model."""
    ours, theirs = _read(model), _read(baseline)
    file, original = (one.rpartition("/")[2].lower() for one in (model, baseline))
    return ours.network == theirs.network or (
        ours.rank[0] > theirs.rank[0] and f"{stem_of(file)}.onnx" == original
    )


def is_ambiguous(model: str) -> bool:
    """Whether what makes its name a variant's could mean something else. Tools call their files `model`."""
    file = model.lower().rpartition("/")[2]
    if _SAYS_ANY.search(file):
        return "model" not in file and not _SAYS_ANY.search(_SAYS_AMBIGUOUS.sub("", file))
    # In a longer name, as in `add_int8/`, the word may be about the inputs.
    folders = (one for one in model.lower().split("/")[:-1] if not _without_variant(one))
    return not (any(states_fewer_bits(f"{one}.onnx") for one in folders) or file.endswith(".ort"))


def states_fewer_bits(model: str) -> bool:
    """By the name of its file."""
    return _read(_SAYS_AMBIGUOUS.sub("", model.lower().rpartition("/")[2])).rank[0] > 0


def is_version_of(model: str, baseline: str) -> bool:
    ours, theirs = _VERSION.fullmatch(model), _VERSION.fullmatch(baseline)
    return bool(ours and theirs and ours.group("above", "below") == theirs.group("above", "below"))


def stem_of(file: str) -> str:
    """A file's name without its extension, and without what says which variant it is."""
    stem = file.rpartition(".")[0] or file
    if (stated := _SAYS_ANY.search(stem.lower(), 1)) is not None:
        return stem[: stated.start()].rstrip("-_. ")
    return re.sub(r"(?<=.)[-_.][^-_.]+$", "", stem)


def _original_beside(model: str, by_folded_id: Mapping[str, str]) -> str | None:
    """For a name with words of the user's own, such as `net_int8_entropy.onnx` or `model_final.onnx`."""
    folder, _, file = f"/{model}".lower().rpartition("/")
    stems = [stem_of(file)] if _SAYS_ANY.search(file, 1) else []
    if _SAYS_QUANTIZED.search(file) or _SAYS_HALF.search(
        file
    ):  # The longest name that it extends comes first.
        stems += reversed([file[: found.start()] for found in re.finditer(r"[-_.]", file)][:-1])
    stems += ["model"] if _BESIDE_MODEL.fullmatch(file) else []
    found = (
        by_folded_id.get(f"{folder}/{stem}.onnx"[1:]) for stem in stems if file.endswith((".onnx", ".ort"))
    )
    return next((one for one in found if one and one != model), None)


def _read(model: str) -> _Name:
    path, _, extension = _JOINED.sub("_", model.lower()).rpartition(".")
    folders = path.split("/")
    parts = [_without_variant(part) for part in folders]
    parts[-1] = parts[-1] or "model"
    # The innermost part that states a precision decides, as in `fp32/model_int8.onnx`.
    stating = [
        part for part in folders if any(one.search(part) for one in (_SAYS_QUANTIZED, _SAYS_HALF, _SAYS_FULL))
    ]
    last = stating[-1] if stating else ""
    bits = 2 if _SAYS_QUANTIZED.search(last) else 1 if _SAYS_HALF.search(last) else 0
    words = len(_SAYS_ANY.findall(path)) - len(_SAYS_FULL.findall(path))
    return _Name(model, tuple(filter(None, parts)), (bits, words, extension == "ort"))


def _without_variant(part: str) -> str:
    if _SAYS_ANY.search(part):
        part = _SAYS_DETAILS.sub("", _SAYS_ANY.sub("", part))
    return re.sub(r"[-_. ]+", "_", part).strip("_")


def _may_come_from(name: _Name, other: _Name) -> bool:
    """Two quantized forms are siblings, unless one's name extends the other's, as `int8.ort` does."""
    extends = name.model.lower().startswith(other.model.lower().rpartition(".")[0])
    return other.rank < name.rank and (other.rank[0] < name.rank[0] or not other.rank[1] or extends)


def _shared_path(name: _Name, other: _Name) -> int:
    return sum(
        ours == theirs for ours, theirs in zip(name.model.split("/"), other.model.split("/"), strict=False)
    )


def _earlier_versions(models: Collection[str]) -> dict[str, str]:
    series = defaultdict[tuple[str, str], list[tuple[int, str]]](list)
    for model in models:
        if found := _VERSION.fullmatch(model):
            series[found["above"], found["below"]].append((int(found["number"]), model))
    newest = ([model for _, model in sorted(one)[-_NEWEST_VERSIONS - 1 :]] for one in series.values())
    return {later: earlier for one in newest for earlier, later in pairwise(one)}
