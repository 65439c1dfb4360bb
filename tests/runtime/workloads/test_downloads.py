import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.runtime.workloads.drafting import W, X, layer, npy


@pytest.fixture
def server(tmp_path, monkeypatch):
    """An https server on loopback that this test alone trusts. It answers from `files`, and notes `asked`."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    making = (
        "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*making.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            httpd.asked.append(self.path)
            content = httpd.files.get(self.path)
            self.send_response(404 if content is None else 302 if isinstance(content, str) else 200)
            if isinstance(content, str):
                self.send_header("Location", content)
            self.end_headers()
            self.wfile.write(content if isinstance(content, bytes) else b"")

        def log_message(self, *arguments):
            pass

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        httpd.socket = context.wrap_socket(httpd.socket, server_side=True)
        httpd.files, httpd.asked, httpd.address = {}, [], f"127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, daemon=True).start()
        yield httpd
        httpd.shutdown()


@pytest.fixture
def bundle(draft, server):
    made = draft()
    name = made.example({"x": X}, {"y": layer(X)}, {"w": W})["weights"]["w"]["source"]["file"]
    made.request["files"][name]["location"] = {"kind": "url", "url": f"https://{server.address}/w"}
    server.files["/w"] = made.objects.pop(name)
    return made


def test_a_url_is_fetched_only_when_the_settings_allow_it(bundle, server):
    outcome = bundle.run()
    assert (outcome.status, server.asked) == ("skipped", [])
    assert "fetch_urls" in outcome.message
    server.files = {"/w": f"https://{server.address}/moved", "/moved": server.files["/w"]}
    assert bundle.run(fetch_urls=True).status == "pass"


@pytest.mark.parametrize(
    ("served", "status", "cause"),
    [
        (npy(-W), "invalid", "stated digest"),
        (npy(W) + b"more", "invalid", "stated size"),
        (None, "skipped", "404"),
    ],
    ids=["digest", "size", "absent"],
)
def test_other_bytes_or_none_never_pass(bundle, server, served, status, cause):
    server.files["/w"] = served
    outcome = bundle.run(fetch_urls=True)
    assert outcome.status == status
    assert cause in outcome.message
    assert server.address not in outcome.message


def test_a_redirect_away_from_https_is_not_followed(bundle, server):
    server.files["/w"] = f"http://{server.address}/plain"
    assert "answered 302" in bundle.run(fetch_urls=True).message
