"""Signing in and out."""

import re

from starlette.responses import Response

from singular_bot.web.dashboard.rendering import redirect, render
from singular_bot.web.site import Call

_OURS = re.compile(r"loops(/[\w-]+)*(\?[\w%&=+.~/-]*)?", re.ASCII)


def home(call: Call) -> Response:
    return redirect(call, "loops")


def offer(call: Call) -> Response:
    door, wanted, key = call.site.door, _page(call.query.get("next")), call.query.get("key")
    if key and door.spend_link(key):
        return _admit(call, wanted)
    if door.session(call.request):
        return redirect(call, wanted)
    error = "That link has been used, or belongs to an earlier start. Sign in with the token." if key else None
    return render(call, "login.html", wanted=wanted, error=error, again=False)


def enter(call: Call) -> Response:
    wanted = _page(call.form.get("next"))
    if call.site.door.is_token(call.form.get("token", "").encode()):
        return _admit(call, wanted)
    return render(call, "login.html", 401, wanted=wanted, error="That is not this server's token.", again=False)


def leave(call: Call) -> Response:
    response = redirect(call, "login")
    call.site.door.see_out(response)
    return response


def _admit(call: Call, wanted: str) -> Response:
    response = redirect(call, wanted)
    call.site.door.admit(call.request, response)
    return response


def _page(wanted: str | None) -> str:
    return wanted if wanted and _OURS.fullmatch(wanted) else "loops"
