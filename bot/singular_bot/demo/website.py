"""The simulator, with a page for each issue and pull request, so that the dashboard's links lead somewhere."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt

from singular_bot.simulator import GitHub, Issue, Pull
from singular_bot.simulator.traffic import Reply, Request

_THREAD = re.compile(r"/(?P<repo>[^/]+/[^/]+)/(issues|pull)/(?P<number>[0-9]{1,9})")
_HEADERS = {
    "content-type": "text/html; charset=utf-8",
    # The bot folds its reports with HTML, which is kept, as GitHub keeps it. None of it may run or load anything.
    "content-security-policy": "sandbox; default-src 'none'; style-src 'unsafe-inline'",
}


class BrowsableGitHub(GitHub):
    def _answer(self, request: Request) -> Reply:
        found = _THREAD.fullmatch(request.path) if request.method == "GET" else None
        if (
            found
            and (repo := self.find_repository(found["repo"]))
            and (issue := repo.numbered.get(int(found["number"])))
        ):
            return Reply(_page(issue).encode(), headers=_HEADERS)
        return super()._answer(request)


def _page(issue: Issue) -> str:
    templates = Environment(loader=PackageLoader("singular_bot.demo"), autoescape=True, undefined=StrictUndefined)
    templates.filters["markdown"] = MarkdownIt().enable("table").render
    return templates.get_template("thread.html").render(issue=issue, is_pull=isinstance(issue, Pull))
