"""LINKS.*"""

from tests.rules.builders import graph_request
from tests.rules.catalog import breaks, keeps

SITE = "https://example.com"


@breaks(
    "LINKS.URL_INVALID",
    at="/links/card/url",
    each=[
        "http://example.com", "example.com/a", "/a", "//example.com", "https:example.com", "https://",
        "https:///a", "https://:443", "https://a..b", "https://[::1", "https://[host]", "file:///a",
        f"{SITE}:65536", f"{SITE}:x", f"{SITE}/a b", f" {SITE}", f"{SITE}\n", f"{SITE}\\a", f"{SITE}/100%",
    ],
)  # fmt: skip
@breaks(
    "LINKS.CREDENTIALS_PRESENT",
    each=["https://me:word@example.com", "https://me@example.com/a", "https://:a@b@example.com:8443"],
)
@breaks("LINKS.CREDENTIALS_PRESENT", also="LINKS.URL_INVALID", each=["ftp://me@example.com"])
@keeps(
    "LINKS.URL_INVALID",
    "LINKS.CREDENTIALS_PRESENT",
    "LINKS.ACCESS_TOKEN_PRESENT",
    each=[
        SITE, "HTTPS://EXAMPLE.COM./", f"{SITE}:8443/a%20b#part", "https://[2001:db8::1]:443/",
        f"{SITE}?to=a@b",
        "https://b\u00fccher.example/\u00e4", f"{SITE}/@team/token@v1", f"{SITE}/access_token=1#token",
    ],
)  # fmt: skip
def link_to(url, **more):
    link = {"url": url, "kind": "model_card", "title": "Card", **more}
    return graph_request() | {"links": {"card": link}, "note": "Written out."}


@breaks(
    "LINKS.ACCESS_TOKEN_PRESENT",
    times=1,
    each=[
        "?access_token=a", "?a=1&TOKEN=b", "?a=1;api-key=b", "?accessToken=a", "?access%5Ftoken=a", "?sig=a",
        "?X-Amz-Signature=a&X-Amz-Credential=b", "?X-Goog-Signature=a", "?AWSAccessKeyId=a", "?hf_token=a",
        "?client_secret=a", "?Key-Pair-Id=a", "#access_token=a", "#/page?id_token=a", f"?key={'a1' * 16}",
    ],
)  # fmt: skip
@keeps(
    "LINKS.ACCESS_TOKEN_PRESENT",
    each=[
        "?tokenizer=bpe",
        "?max_tokens=5",
        "?q=access_token",
        "?eos_token=2",
        "?design=a",
        "?key=name",
        "?author=a",
    ],
)
def link_with(parameters):
    return link_to(f"{SITE}/model{parameters}")


@breaks("LINKS.SCOPE_NOT_FOUND", at="/links/card/scope", says='Did you mean "main"', each=["/functions/mian"])
@breaks(
    "LINKS.SCOPE_NOT_FOUND",
    each=[
        "/",
        "/name/0",
        "/functions/main/contract",
        *(f"/files/main.json/content/graph/nodes/{n}" for n in ("2", "01", "-")),
    ],
)
@keeps(
    "LINKS.SCOPE_NOT_FOUND", each=[None, "", "/previous", "/note", "/files/main.json/content/graph/nodes/1"]
)
def scope(pointer):
    return link_to(SITE, scope=pointer)


@breaks("SCHEMA.TYPE_INVALID", at="/source")
def scope_in_an_unreadable_section_is_no_second_fault():
    return link_to(SITE, scope="/source/name") | {"source": "program"}


@keeps("LINKS.SCOPE_NOT_FOUND")
def scope_with_escapes():
    request = link_to(SITE, scope="/source/configuration/values/a~1b~01")
    request["source"]["configuration"] = {"family": "f", "variant": "v", "values": {"a/b~1": 0}}
    return request
