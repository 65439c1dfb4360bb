"""The webhook, against a server of the test's own on loopback."""

import json
import pickle
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import assay
from assay.flows.cluster.dispatch import Cluster
from assay.tasks.notify import notify
from tests.fleets import X, files_of, save
from tests.minio import free_port
from tests.report.samples import regression, run_of

pytestmark = pytest.mark.usefixtures("warm_sandboxes")

SECRET = "SecretToken"
NEWS = run_of([], [regression("model.onnx")])


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(
            (self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        )
        self.send_response(self.server.answers.pop(0) if self.server.answers else 200, SECRET)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


class GoogleChat(Hook):
    """It takes only the fields of its own Message, and refuses any other as the real service does."""

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        faults = [
            f"Invalid JSON payload received. Unknown name \"{name}\" at 'message': Cannot find field."
            for name in sorted(message.keys() - {"text", "cardsV2", "thread"})
        ]
        self.server.heard += [] if faults else [message]
        error = {"error": {"code": 400, "message": "\n".join(faults), "status": "INVALID_ARGUMENT"}}
        self.send_response(400 if faults else 200)
        self.end_headers()
        self.wfile.write(json.dumps(error if faults else message).encode())


@pytest.fixture
def hook(monkeypatch):
    monkeypatch.setattr("assay.tasks.notify._PAUSES", (0, 0))
    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.heard, server.answers, server.url = [], [], f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_it_hears_of_a_regression_once_and_its_url_goes_nowhere(hook, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("ASSAY_WEBHOOK", hook.url)
    settings, sent, spread = assay.load_settings(workers=1), [], Cluster.spread

    def watched(cluster, step, job, items, **named):
        sent.append(pickle.dumps(job))
        return spread(cluster, step, job, items, **named)

    monkeypatch.setattr(Cluster, "spread", watched)
    hook.answers, runs = [403], []
    for reference in (2 * X, X, X):
        save(tmp_path / "fleet", x=X, y=reference)
        runs.append(assay.nightly(tmp_path / "fleet", tmp_path / "store", settings=settings))

    assert [run.models[0].status for run in runs] == ["pass", "fail", "fail"], runs[-1].models[0].message
    ((path, message),) = hook.heard
    assert (path, message["run_id"]) == (f"/{SECRET}", runs[1].run_id)
    assert message["regressions"][0].items() >= {"model": "model.onnx", "kind": "status"}.items()
    assert [len(run.warnings) for run in runs] == [0, 1, 0]
    assert "answered 403" in runs[1].warnings[0]
    assert sent
    everything = [
        *sent,
        *files_of(tmp_path / "store").values(),
        repr([settings, runs, capfd.readouterr()]).encode(),
    ]
    assert not any(SECRET.encode() in data for data in everything)


@pytest.mark.parametrize(
    ("answers", "tries", "fault"),
    [([503, 429], 3, ""), ([500] * 9, 3, "500"), ([404], 1, "404"), ([302], 1, "302")],
)
def test_only_a_passing_fault_is_tried_again(hook, answers, tries, fault):
    hook.answers = list(answers)
    warnings = notify(hook.url, NEWS)
    assert (len(hook.heard), len(warnings)) == (tries, bool(fault))
    assert fault in "".join(warnings)


def test_google_chat_gets_the_text_once(hook):
    hook.RequestHandlerClass = GoogleChat
    assert notify(hook.url, NEWS) == []
    (message,) = hook.heard
    assert message["text"].startswith("Assay: 1 new regression")


@pytest.mark.parametrize(("answers", "warnings"), [([413, 429], 0), ([400, 400], 1)])
def test_a_refused_body_is_followed_by_the_text_alone(hook, answers, warnings):
    hook.answers = list(answers)
    assert len(notify(hook.url, NEWS)) == warnings
    whole, *others = [message for _, message in hook.heard]
    assert others == (2 - warnings) * [{"text": whole["text"]}]


@pytest.mark.parametrize(
    "url",
    [
        "http://127.0.0.1:{port}/{0}",
        "http://127.0.0.1:{0}/",
        "http://[{0}",
        "http://127.0.0.1:{port}/ {0}",
        "{0}",
    ],
)
def test_a_url_that_does_not_work_is_a_warning_that_does_not_repeat_it(hook, url):
    (warning,) = notify(url.format(SECRET, port=free_port()), NEWS)
    assert "webhook" in warning
    assert SECRET not in warning


def test_a_setting_of_the_wrong_type_is_not_repeated_either(tmp_path):
    (tmp_path / "assay.toml").write_text(f'webhook = ["{SECRET}"]')
    with pytest.raises(assay.UsageError, match=r"webhook must be a URL in quotes\.$"):
        assay.load_settings(tmp_path / "assay.toml")
