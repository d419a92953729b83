"""The summary as a comment on a GitHub pull request or a GitLab merge request. A rerun edits it."""

import http.client
import itertools
import json
import re
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from titancheck.errors import UsageError
from titancheck.files import read_text
from titancheck.worker.redact import redact

PAGE_SIZE = 100
SECONDS = 30


@dataclass(frozen=True)
class Thread:
    """Where the comments of one pull or merge request live."""

    api: str
    comments: str  # GET lists them, and POST adds one
    comment: str  # followed by /ID, names one
    edit_method: str
    token: str = field(repr=False)


class _Refused(UsageError):
    """The server will not let this token do that."""


def find_thread(env: Mapping[str, str]) -> Thread:
    """From the variables that GitHub Actions or GitLab CI set. No address is ever assumed."""
    if env.get("CI_API_V4_URL"):
        api, project = _address(env, "CI_API_V4_URL"), quote(_variable(env, "CI_PROJECT_ID"), safe="")
        notes = f"{api}/projects/{project}/merge_requests/{_variable(env, 'CI_MERGE_REQUEST_IID')}/notes"
        return Thread(api, notes, notes, "PUT", _variable(env, "GITLAB_TOKEN"))
    api = _address(env, "GITHUB_API_URL")
    issues = f"{api}/repos/{_variable(env, 'GITHUB_REPOSITORY')}/issues"
    comments = f"{issues}/{_pull_request(env)}/comments"
    return Thread(api, comments, f"{issues}/comments", "PATCH", _variable(env, "GITHUB_TOKEN"))


def publish(summary: str, thread: Thread) -> str:
    """Edit our comment whose first line is that of `summary`, or add one. Returns "updated" or "added"."""
    marker = summary.partition("\n")[0]
    for page in itertools.count(1):
        comments = _call(thread, "GET", f"{thread.comments}?per_page={PAGE_SIZE}&page={page}", list)
        for comment in comments:
            if str(comment.get("body")).startswith(marker) and _is_ours(comment, thread):
                _call(thread, thread.edit_method, f"{thread.comment}/{comment['id']}", dict, summary)
                return "updated"
        if len(comments) < PAGE_SIZE:
            break
    _call(thread, "POST", thread.comments, dict, summary)
    return "added"


def _is_ours(comment: Mapping[str, Any], thread: Thread) -> bool:
    """Someone may have pasted a summary, and a token that can comment can edit theirs too."""
    author = comment.get("user") or comment.get("author") or {}
    try:
        return author.get("id") == _call(thread, "GET", f"{thread.api}/user", dict).get("id")
    except _Refused:
        return author.get("type") == "Bot"  # a workflow's own token is no user, and may not ask


def _call(thread: Thread, method: str, url: str, expected: type, body: str | None = None) -> Any:
    data = None if body is None else json.dumps({"body": body}).encode()
    headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "titancheck"}
    request = urllib.request.Request(url, data, headers, method=method)
    request.add_unredirected_header("Authorization", f"Bearer {thread.token}")
    failed = redact(f"cannot comment: {method} {url}")
    try:
        with urllib.request.urlopen(request, timeout=SECONDS) as response:
            answer = json.load(response)
    except urllib.error.HTTPError as error:
        error.close()
        if error.code in (401, 403, 404):
            raise _Refused(
                f"{failed} gave {error.code}. Give the token the right to write comments."
            ) from None
        raise UsageError(f"{failed} gave {error.code}. Try again later.") from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise UsageError(f"{failed} failed: {redact(str(error))}. Check the address.") from None
    if not isinstance(answer, expected):
        raise UsageError(f"{failed} did not answer as GitHub or GitLab does. Check the address.")
    return answer


def _pull_request(env: Mapping[str, str]) -> int:
    if found := re.match(r"refs/pull/(\d+)/", env.get("GITHUB_REF", "")):
        return int(found[1])
    try:
        return int(json.loads(read_text(Path(env["GITHUB_EVENT_PATH"])))["pull_request"]["number"])
    except (LookupError, TypeError, ValueError):
        raise UsageError("--comment found no pull request. Use it on the pull_request event only.") from None


def _address(env: Mapping[str, str], name: str) -> str:
    if not (address := _variable(env, name)).startswith(("https://", "http://")):
        raise UsageError(f"{name} is not an http or https address. Correct it.")
    return address.rstrip("/")


def _variable(env: Mapping[str, str], name: str) -> str:
    if not (value := env.get(name, "").strip()):
        raise UsageError(f"--comment needs the variable {name}. Set it in the CI job; docs/ci.md lists them.")
    return value
