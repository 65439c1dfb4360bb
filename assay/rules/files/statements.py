"""How a file states its bytes, and where they are."""

from collections.abc import Iterator

from msgspec import UNSET

from assay.protocol.findings import quote, quote_all
from assay.protocol.model.files import File, UrlLocation
from assay.rules.context import Context
from assay.rules.files.constants import file_constants
from assay.rules.registry import Fault, rule
from assay.rules.urls import malformation, token_parameters

_MEASURES = ("size_bytes", "digest")
_LET_IT_TRAVEL = 'Remove "location", and put the bytes in the bundle.'


@rule("FILES.BYTES_NOT_STATED")
def files_state_their_bytes_one_way(context: Context) -> Iterator[Fault]:
    """A file states either its content, or both its size and its digest."""
    for name, file in context.request.files.items():
        stated = [key for key in _MEASURES if getattr(file, key) is not UNSET]
        if file.content is UNSET:
            if missing := [key for key in _MEASURES if key not in stated]:
                message = f'{quote(name)} has no "content", and lacks {quote_all(missing)}.'
                repair = 'State "size_bytes" and "digest", or write the value of a json file under "content".'
                yield Fault(("files", name), message, repair)
        elif stated and not _bar_to_content(name, file, context):
            message = f'{quote(name)} states its bytes twice: by "content", and by {quote_all(stated)}.'
            yield Fault(("files", name), message, 'Keep only "content".')


@rule("FILES.CONTENT_NOT_PERMITTED")
def only_travelling_json_has_content(context: Context) -> Iterator[Fault]:
    """A file with content has the format json, no location, and no bytes among the objects."""
    for name, file in context.request.files.items():
        if file.content is not UNSET and (bar := _bar_to_content(name, file, context)):
            repair = (
                'State "size_bytes" and "digest" in its place, or make it a json file with only "content".'
            )
            yield Fault(("files", name, "content"), f'{quote(name)} has "content", and also {bar}.', repair)


def _bar_to_content(name: str, file: File, context: Context) -> str | None:
    if file.format != "json":
        return f"the format {quote(file.format)}"
    if file.location is not UNSET:
        return "a location"
    return "bytes among the objects" if name in context.workload.bundle.objects else None


@rule("FILES.LOCATION_UNSUPPORTED")
def locations_are_accepted(context: Context) -> Iterator[Fault]:
    """The settings allow each location, a URL needs no token, and the file of a constant travels."""
    for name, file in context.request.files.items():
        if (location := file.location) is UNSET or file.content is not UNSET:
            continue
        at = ("files", name, "location")
        if location.kind in context.forbidden_locations:
            message = f"The settings forbid {quote(location.kind)} locations, and {quote(name)} has one."
            yield Fault(at, message, _LET_IT_TRAVEL)
        if isinstance(location, UrlLocation):
            if reason := malformation(location.url):
                yield Fault((*at, "url"), f"The URL of {quote(name)} {reason}.", "Write the file's address.")
            if parameters := token_parameters(location.url):
                message = f"The URL of {quote(name)} grants access through {quote_all(parameters)}."
                yield Fault((*at, "url"), message, "Name a public address, and revoke the token.")
    for name, _, source, file in file_constants(context):
        if file.location is not UNSET and file.content is UNSET:
            message = f"{quote(source.file)} holds the constant {quote(name)}, and so has to travel."
            yield Fault(("files", source.file, "location"), message, _LET_IT_TRAVEL)


@rule("SCHEMA.FILE_UNPROVED", "warning")
def documents_are_at_hand(context: Context) -> Iterator[Fault]:
    """A graph or an extension schema at a location is checked only when a store supplies its bytes."""
    request = context.request
    names = [use.body.graph for use in context.graph_functions]
    names += (definition.schema for definition in request.extensions.values())
    for name in dict.fromkeys(names):
        file = request.files.get(name)
        if file and file.location is not UNSET and name not in context.workload.documents:
            message = f"{quote(name)} is not at hand, so no rule has looked at what it holds."
            repair = "Let it travel in the bundle, or check against a store that has it as a stored file."
            yield Fault(("files", name, "location"), message, repair)
