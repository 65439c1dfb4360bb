"""Links to reference material. A check never follows one."""

from collections.abc import Iterator

from assay.protocol.findings import pointer, quote, quote_all
from assay.protocol.pointers import follow, split_pointer
from assay.protocol.structure import SPOILED
from assay.rules.context import Context
from assay.rules.registry import Fault, rule
from assay.rules.urls import has_credentials, malformation, token_parameters


@rule("LINKS.URL_INVALID")
def links_are_absolute_https(context: Context) -> Iterator[Fault]:
    """A link is a well-formed, absolute HTTPS URL."""
    for name, link in context.request.links.items():
        if reason := malformation(link.url):
            repair = 'Write a whole address, such as "https://example.com/model".'
            yield Fault(("links", name, "url"), f"The URL of {quote(name)} {reason}.", repair)


@rule("LINKS.CREDENTIALS_PRESENT")
def links_name_no_user(context: Context) -> Iterator[Fault]:
    """A link has no user name or password before its host."""
    for name, link in context.request.links.items():
        if has_credentials(link.url):
            message = f"The URL of {quote(name)} has a user name or a password before its host."
            repair = 'Remove that part and its "@". If it held a secret, replace the secret too.'
            yield Fault(("links", name, "url"), message, repair)


@rule("LINKS.ACCESS_TOKEN_PRESENT")
def links_carry_no_token(context: Context) -> Iterator[Fault]:
    """No parameter in a link's query or fragment is an access token, a key or a signature."""
    for name, link in context.request.links.items():
        if parameters := token_parameters(link.url):
            message = f"The URL of {quote(name)} grants access through {quote_all(parameters)}."
            repair = "Link to a public address, and revoke the token: a request is stored and shared."
            yield Fault(("links", name, "url"), message, repair)


@rule("LINKS.SCOPE_NOT_FOUND")
def scopes_point_into_the_written_request(context: Context) -> Iterator[Fault]:
    """A link's scope points to something in the request as it is written, before defaults are filled."""
    for name, link in context.request.links.items():
        steps = split_pointer(link.scope or "")
        taken, reached = follow(context.written, steps)
        if taken < len(steps) and getattr(context.request, steps[0], None) is not SPOILED:
            holder = quote(pointer(steps[:taken])) if taken else "The request"
            hint = context.speller.hint(steps[taken], reached) if isinstance(reached, dict) else ""
            repair = (
                f'{hint}Point to a part that is written out, or remove "scope" to mean the whole request.'
            )
            yield Fault(("links", name, "scope"), f"{holder} has no member {quote(steps[taken])}.", repair)
