import html
import json
import re
from contextlib import closing
from dataclasses import replace

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlmodel import SQLModel

from singular_bot.app.database import APP
from singular_bot.app.server import Server
from singular_bot.github.credentials import load_credentials, save_credentials
from singular_bot.github.payloads import EVENTS
from singular_bot.settings import AppSettings
from singular_bot.simulator import GitHub
from singular_bot.web.setup import PLACEHOLDER_HOOK_URL
from singular_engine.errors import ConfigurationError
from singular_engine.store.state_folder import StateFolder
from tests.support.github_app import credentials_of, settings_for


@pytest.fixture
def browser():
    with httpx.Client(trust_env=False) as client:
        yield client


def form_of(page):
    action, manifest = re.search(r'method="post" action="(.*?)".*?value="(.*?)"', page.text, re.DOTALL).groups()
    return html.unescape(action), html.unescape(manifest)


def submit(browser, link, organisation=""):
    """Presses the button. Returns the form's fields, and the address to which the browser is to post them."""
    action, manifest = form_of(browser.get(link))
    fields = {"manifest": manifest, "organisation": organisation}
    answer = browser.post(httpx.URL(link).join(action), data=fields)
    assert answer.status_code == 307
    return fields, answer.headers["location"]


def register(browser, link, organisation=""):
    """Where GitHub sends the browser back to."""
    fields, address = submit(browser, link, organisation)
    return browser.post(address, data=fields).headers["location"]


@pytest.mark.parametrize("series", [APP, replace(APP, tables=())], ids=["new", "migrated"])
def test_a_database_has_exactly_the_tables(tmp_path, series):
    with closing(StateFolder.of_app(tmp_path).open(series)) as database, database.engine.connect() as connection:
        ours = {"include_name": lambda name, kind, _parents: kind != "table" or not name.endswith("_version")}
        ours["compare_server_default"] = True

        assert compare_metadata(MigrationContext.configure(connection, opts=ours), SQLModel.metadata) == []
        partial = "SELECT name FROM sqlite_master WHERE type = 'index' AND sql LIKE '% WHERE % IS NOT NULL'"
        assert len(connection.exec_driver_sql(partial).all()) == 3


@pytest.mark.parametrize("enterprise", [False, True])
def test_registration_starts_the_bot_with_no_restart(browser, tmp_path, enterprise):
    with GitHub(enterprise=enterprise) as github:
        settings = settings_for(github, tmp_path, write_interval_seconds=0)
        with Server(settings) as server:
            link = server.setup_url
            assert browser.get(f"{server.url}/healthz").status_code == 200
            assert browser.post(f"{server.url}/webhook").status_code == 401

            back = register(browser, link, "acme")
            page = browser.get(back)
            repo = github.create_repository("acme/widgets", {"README.md": "Widgets"})

            assert re.search(rf'href="{github.url}/[\w-]*apps/singular/installations/new"', page.text)
            assert github.app.webhook_secret not in page.text
            assert github.wait_for(lambda: "loop:fix" in repo.labels)
            assert (github.app.owner.login, set(github.app.events)) == (
                "acme",
                set(EVENTS) - {"installation", "installation_repositories"},  # which every App gets
            )
            assert load_credentials(settings) == credentials_of(github)
            assert (server.setup_url, browser.get(link).status_code, browser.get(f"{back}x").status_code) == (
                None,
                404,
                404,
            )
            assert browser.get(f"{server.url}/loops").status_code == 200
            browser.cookies.clear()
            again = browser.get(back)
            assert (again.text, dict(again.cookies)) == (page.text, {})


def test_only_the_holder_of_the_link_can_register(github, settings, browser):
    with Server(settings) as server:
        back = register(browser, server.setup_url)
        guesses = [f"{server.url}/setup", f"{server.url}/setup?key=é", back.partition("&state")[0], f"{back}x"]

        assert [browser.get(guess).status_code for guess in guesses] == [403] * 4
        assert browser.get(f"{server.setup_url}&organisation=<script>").status_code == 400
        assert load_credentials(settings) is None

        github.faults.fail("POST", "/app-manifests/*", 502, body={"message": "<b>Down</b>"})
        assert "&lt;b&gt;Down" in browser.get(back).text
        assert browser.get(back).status_code == 200


@pytest.mark.parametrize(
    ("public", "hook"), [(None, PLACEHOLDER_HOOK_URL), ("https://bot.example", "https://bot.example/webhook")]
)
def test_github_is_never_told_to_deliver_to_loopback(browser, tmp_path, public, hook):
    # With no App, the server asks nothing of this address: it only names it in the page.
    with Server(AppSettings(home=tmp_path, github_url="https://git.example", public_url=public)) as server:
        fields, action = submit(browser, f"{server.url}/setup?{server.setup_url.partition('?')[2]}")

    assert action.startswith("https://git.example/settings/apps/new?state=")
    assert json.loads(fields["manifest"])["setup_url"] == f"{public or server.url}/loops/repositories"
    assert json.loads(fields["manifest"])["hook_attributes"] == {"url": hook, "active": True}


def test_a_command_given_while_the_server_was_down_is_answered_at_its_start(github, repo, settings):
    save_credentials(settings, credentials_of(github))
    issue = github.open_issue(repo, "Bug", "")
    github.comment(issue, "/singular help")
    github.drain()

    with Server(settings.model_copy(update={"write_interval_seconds": 0})):
        (answer,) = github.wait_for(lambda: issue.comments_by(github.app.login))

    assert "/singular retry" in answer.body


def test_a_second_server_is_refused_and_the_first_goes_on(settings, browser):
    with Server(settings) as server:
        port = int(server.url.rpartition(":")[2])
        with (
            pytest.raises(ConfigurationError, match=f"Port {port} on 127.0.0.1 is in use"),
            Server(settings, port=port),
        ):
            pass
        with pytest.raises(ConfigurationError, match="already running"), Server(settings):
            pass

        assert browser.get(f"{server.url}/nothing").json() == {"error": "Not Found"}
