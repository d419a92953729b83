"""`titancheck report --comment` against a local mock of GitHub's and GitLab's comment APIs."""

import json
import os
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from titancheck.cli import main
from titancheck.report import store

TOKEN = "mock-token-1234"
FORGES = {
    "github": {
        "address": "GITHUB_API_URL",
        "env": {"GITHUB_REPOSITORY": "o/r", "GITHUB_REF": "refs/pull/7/merge", "GITHUB_TOKEN": TOKEN},
        "comments": "/repos/o/r/issues/7/comments",
        "edit": ("PATCH", "/repos/o/r/issues/comments"),
        "me": {"user": {"id": 1, "type": "Bot"}},
        "user": (403, {}),
    },
    "gitlab": {
        "address": "CI_API_V4_URL",
        "env": {"CI_PROJECT_ID": "5", "CI_MERGE_REQUEST_IID": "7", "GITLAB_TOKEN": TOKEN},
        "comments": "/projects/5/merge_requests/7/notes",
        "edit": ("PUT", "/projects/5/merge_requests/7/notes"),
        "me": {"author": {"id": 1}},
        "user": (200, {"id": 1}),
    },
}


class Forge(BaseHTTPRequestHandler):
    def answer(self):
        forge, comments, url = self.server.forge, self.server.comments, urlsplit(self.path)
        sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {}
        if url.path == "/user":
            return forge["user"]
        if (self.command, url.path) == ("GET", forge["comments"]):
            size, page = (int(parse_qs(url.query)[key][0]) for key in ("per_page", "page"))
            return 200, comments[(page - 1) * size : page * size]
        if (self.command, url.path) == ("POST", forge["comments"]):
            comments.append({"id": len(comments), **sent, **forge["me"]})
            return 201, comments[-1]
        parent, _, number = url.path.rpartition("/")
        if (self.command, parent) == forge["edit"]:
            comments[int(number)] |= sent
            return 200, comments[int(number)]
        return 404, {}

    def do_GET(self):
        status, content = self.answer()
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    do_POST = do_PATCH = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture(params=FORGES)
def comments(request, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Forge) as server:
        server.forge, server.comments = FORGES[request.param], []
        for name in [name for name in os.environ if name.startswith(("GITHUB_", "GITLAB_", "CI_"))]:
            monkeypatch.delenv(name)
        address = {server.forge["address"]: f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        for name, value in (server.forge["env"] | address).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server.comments
        server.shutdown()


def test_a_second_attempt_updates_the_comment(comments, sample, tmp_path, monkeypatch):
    pasted = {"body": "<!-- titancheck-summary: core --> why?", "user": {"id": 2, "type": "User"}}
    comments += [{"id": n, "body": "looks fine"} for n in range(120)] + [{"id": 120, **pasted}]
    store.save(replace(sample, notes=(f"used {TOKEN}",)), tmp_path)
    assert main(["report", str(tmp_path), "--comment"]) == 1
    assert "core failed" in comments[121]["body"]
    assert "attempt 1" in comments[121]["body"]
    assert TOKEN not in comments[121]["body"]

    store.save(replace(sample, cases=sample.cases[:1], planned=()), tmp_path)
    monkeypatch.setenv("GITHUB_RUN_ATTEMPT", "2")
    assert main(["report", str(tmp_path), "--comment"]) == 0
    assert len(comments) == 122
    assert "core passed" in comments[121]["body"]
    assert "attempt 2" in comments[121]["body"]
    assert comments[120]["body"] == pasted["body"]

    assert main(["report", str(tmp_path), "--comment", "--title", "other"]) == 0
    assert len(comments) == 123


def test_a_refused_token_is_an_error_that_hides_no_failure(comments, sample, tmp_path, monkeypatch, capsys):
    for name in ("GITHUB_TOKEN", "GITLAB_TOKEN"):
        monkeypatch.setenv(name, "read-only-token")
    for cases, code in ((sample.cases[:1], 4), (sample.cases, 1)):
        store.save(replace(sample, cases=cases, planned=()), tmp_path)
        assert main(["report", str(tmp_path), "--comment"]) == code
        assert "gave 401" in capsys.readouterr().err
    assert comments == []
