"""The dashboard's forms. One that is refused comes back with what was typed."""

from starlette.responses import Response

from singular_bot.controls.orders import FieldError, RetryOrder, StartOrder
from singular_bot.web.dashboard import run_page
from singular_bot.web.dashboard.rendering import redirect, render
from singular_bot.web.guard import Problem
from singular_bot.web.site import Call, parse
from singular_engine.errors import RefusedError, SingularError
from singular_engine.recipes.catalogue import built_ins
from singular_engine.store import search

_MOVED_ON = "The run has changed since that page was shown, so nothing was approved. Look at it again."


def offer(call: Call) -> Response:
    return _start_form(call, call.query, None)


def start(call: Call) -> Response:
    typed = {name: value for name, value in call.form.items() if name in StartOrder.model_fields}
    try:
        return redirect(call, f"loops/{call.site.controls.start(parse(StartOrder, typed))}")
    except SingularError as error:
        return _start_form(call, typed, Problem.of(error))


def steer(call: Call) -> Response:
    try:
        return redirect(call, f"loops/{_steer(call)}")
    except SingularError as error:
        return run_page.show(call, Problem.of(error))


def _steer(call: Call) -> str:
    controls, run, form = call.site.controls, call.run(), call.form
    match form.get("action"):
        case "retry":
            order = parse(RetryOrder, {"guidance": form.get("guidance", "")})
            return controls.retry(run, order.guidance or "")
        case "approve":
            if form.get("seen") != str(run_page.last_seq(run)):
                raise RefusedError(_MOVED_ON)
            controls.approve(run)
        case "abort":
            controls.abort(run)
        case "dismiss":
            with call.site.database.write() as session:
                search.dismiss(session, run.id)
        case _:
            raise FieldError("action", "The form named no action.")
    return run.id


def _start_form(call: Call, typed: dict[str, str], problem: Problem | None) -> Response:
    site, status = call.site, problem.status if problem else 200
    with site.database.read() as session:
        repos = search.repositories(session)
    try:
        templates = site.controls.templates(typed.get("repo"))
    except SingularError as error:
        templates, problem = built_ins(), problem or Problem.of(error)
    values = dict.fromkeys(StartOrder.model_fields, "") | {"kind": "fix"} | typed
    return render(call, "start.html", status, typed=values, templates=templates, repos=repos, problem=problem)
