"""Brings about a run in each state that an operator meets, so that the demo's dashboard has something to show."""

from singular_bot.demo import shop
from singular_bot.demo.stage import Stage
from singular_bot.simulator import Issue

_NO_PULLS = {"message": "Resource not accessible by integration"}


def populate(stage: Stage) -> Issue:
    """Returns once the runs have started, with the issue whose plan is to be approved."""
    github, before = stage.github, len(stage.runs())
    store, accounts = (github.create_repository(f"acme/{name}", shop.files()) for name in ("shop", "accounts"))
    invoices = github.create_repository("acme/invoices", shop.files())
    github.faults.fail("POST", f"/repos/{invoices.full_name}/pulls", 403, body=_NO_PULLS)
    jobs = (
        (store, shop.GIFT_CARDS, "plan"),
        (invoices, "Number invoices without gaps", "implement"),
        (store, shop.HOPELESS, "tidy"),
        (accounts, shop.DOUBTFUL, "implement"),
        (store, shop.RETURNS, "plan"),
        (store, shop.SLOW, "fix"),
    )
    first, *_ = [github.open_issue(repo, title, "", labels=[f"loop:{kind}"]) for repo, title, kind in jobs]
    github.fail_job(accounts)  # though its tests pass
    stage.wait_for("the dashboard's runs", lambda: len(stage.runs()) > before + len(jobs))
    return first


def approve_plan(stage: Stage, issue: Issue) -> None:
    """The other plan is left for the reader."""
    stage.wait_for("a plan", lambda: any(run.title == issue.title and not run.status.active for run in stage.runs()))
    stage.github.comment(issue, "/singular approve")
