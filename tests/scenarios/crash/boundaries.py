"""Names the places where a server can be killed. There is no list of them: they are found during a run."""

import json
import re
from dataclasses import dataclass, field

BEFORE, REPLY_LOST, AFTER_REPLY = "before it has its effect", "applied, but the reply is lost", "just after the reply"
DOWN, RESENT, ACKNOWLEDGED = "sent while down", "stored, but sent again", "acknowledged, not yet handled"
RUNNING, ENDED = "still running at the restart", "ended before the restart"
IN_SERVER = "inside the server"


@dataclass(frozen=True)
class Boundary:
    """`name` is the same each time that a scenario is played. `instance` tells apart its occurrences in one run."""

    name: str
    moments: tuple[str, ...]
    instance: str = field(default="", compare=False)


def of_webhook(name):
    return Boundary(f"webhook for the {name}", (DOWN, RESENT, ACKNOWLEDGED))


def of_request(request):
    """None for a request that only reads."""
    if request.method == "GET" or request.path.endswith("/git-upload-pack"):
        return None
    body = json.loads(request.body or "{}") if request.origin == "api" else {}
    if body.get("query", "").lstrip().startswith("query"):
        return None
    about = body.get("output", {}).get("title") or body.get("title") or body.get("body", "").partition("\n")[0]
    about = about or " ".join(map(":".join, body.get("permissions", {}).items()))
    path = re.sub(r"^(/repos)?/[^/]+/widgets(\.git)?/", "", request.path)
    said = f"{request.method} {path} {about.strip('*.')}".strip()
    return Boundary(re.sub(r"\b[0-9a-f]{7}\b|\d+", "N", said), (BEFORE, REPLY_LOST, AFTER_REPLY), said)


def of_attempt(attempt, place):
    """None for a gate's install, which is part of the gate's own job. The maker's is a job to itself."""
    request = attempt.step_request
    if (request["step"], place) == ("gate", "install"):
        return None
    # A graph's tasks share the fetch and the first pass, and whichever comes first runs them.
    shared = request["step"] == "prepare" or request.get("purpose") == "before"
    task = "TASK" if shared and "TASK" in attempt.task_id else task_name(attempt.task_id)
    step = " ".join(filter(None, (task, request["step"], request.get("purpose"))))
    return Boundary(f"{step}, at its {place}", (IN_SERVER,) if place == "commit-tree" else (RUNNING, ENDED), attempt.id)


def task_name(task_id):
    """Planners and merge trains are numbered as they start, and how many trains there are depends on timing."""
    return re.sub(r"^(PLAN|MERGE)-.*", r"\1", task_id)
