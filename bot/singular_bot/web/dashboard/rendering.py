"""Formats values and renders templates. Every address in a page is relative, so a proxy may serve it at any path."""

import hashlib
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse, RedirectResponse, Response

from singular_bot.web.context import Call, Problem
from singular_engine.policy.budget import DAY
from singular_engine.text import abridged, counted, visible
from singular_engine.views import reasons, receipt_lines
from singular_engine.views.api_models import timestamp

_UNITS = ((DAY, "d"), (3600, "h"), (60, "min"))
STATIC = Path(__file__).parent / "static"
_STATIC_VERSION = hashlib.sha256(b"".join(file.read_bytes() for file in sorted(STATIC.iterdir()))).hexdigest()[:8]

_TITLES = {403: "Nothing was done", 404: "Not found", 409: "Nothing was done", 503: "Not available right now"}


def money(usd: float) -> str:
    return "<$0.01" if 0 < usd < 0.005 else f"${usd:,.2f}"


def span(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def ago(moment: float) -> str:
    """How long ago a moment was, or how soon it comes."""
    passed = time.time() - moment
    amount = next((f"{abs(passed) // size:.0f} {unit}" for size, unit in _UNITS if abs(passed) >= size), None)
    if passed < -1:
        return f"in {amount or f'{-passed:.0f} s'}"
    return f"{amount} ago" if amount else "just now"


def utc(moment: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    return datetime.fromtimestamp(moment, UTC).strftime(pattern)


def date(day: int) -> str:
    return utc(day * DAY, "%d %b").lstrip("0")


def share(part: float, whole: float) -> str:
    """A percentage, for a length in a drawing."""
    return f"{100 * min(part / whole, 1) if whole > 0 else 0:.2f}%"


def _query(**values: object) -> str:
    given = urlencode({name: value for name, value in values.items() if value})
    return f"?{given}" if given else ""


_TEMPLATES = Environment(
    loader=PackageLoader("singular_bot.web.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    optimized=False,  # it slows each page's first request, and gains nothing here
)
_TEMPLATES.filters |= {each.__name__: each for each in (money, span, ago, utc, date, timestamp, counted, visible)}
_TEMPLATES.filters["abridged"] = abridged
_TEMPLATES.globals |= {each.__name__: each for each in (reasons.badge, reasons.explain, share)}
_TEMPLATES.globals |= {"query": _query, "static_version": _STATIC_VERSION, "receipt_lines": receipt_lines}


def render(call: Call, template: str, status: int = 200, /, **values: object) -> Response:
    context = call.context
    shared = {
        "root": root(call),
        "path": call.request.url.path,
        "only_repo": context.controls.only_repo,
        "form_key": context.auth.csrf_token(call.request),
        "beats": call.change_count,
        "refusal": "",
        "unsent": "",
    }
    return HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), status)


def typed_text(call: Call) -> str:
    """What a person wrote in a form that was refused, to give it back."""
    return call.form.get("guidance") or call.form.get("goal", "")


def redirect(call: Call, path: str) -> Response:
    return RedirectResponse(root(call) + path, 303)


def root(call: Call) -> str:
    return "../" * (str(call.request.scope["path"]).count("/") - 1) or "./"


class Html:
    gives_text_back = True

    def passes_csrf_check(self, call: Call) -> bool:
        return call.context.auth.is_csrf_token(call.request, call.form.get("key", ""))

    def error_response(self, call: Call, problem: Problem) -> Response:
        request = call.request
        if problem.status != 401:
            title = _TITLES.get(problem.status, "That did not work")
            temporary = problem.status == 503 and request.method == "GET"
            values = {"title": title, "message": problem.message, "live_page": temporary, "unsent": typed_text(call)}
            return render(call, "problem.html", problem.status, **values)
        wanted = quote(request.scope["path"][1:]) + (f"?{request.url.query}" if request.url.query else "")
        # A link from GitHub comes without the strict cookie. A second request, made by our own page, has it.
        again = request.method == "GET" and request.headers.get("sec-fetch-site") == "cross-site"
        return render(call, "login.html", 401, wanted=wanted, error=None, again=again, unsent=typed_text(call))
