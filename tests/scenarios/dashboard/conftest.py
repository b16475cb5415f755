import pytest

from tests.support.operator import Operator
from tests.support.programs import require
from tests.support.world import TIMEOUT, service, world  # noqa: F401

QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update")


@pytest.fixture
def operator(service):  # noqa: F811
    with Operator(service.url, (service.home / "app" / "token").read_text().strip()) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import expect, sync_playwright

    chromium = require("chromium")
    expect.set_options(timeout=TIMEOUT * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, operator):
    """Signed in, by keyboard. A script's error, a breach of the policy or a request to another host fails the test."""
    faults = []
    with browser.new_context(base_url=operator.url, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(operator.url) or faults.append(request.url))
        page.goto("/loops")
        page.get_by_label("Master token").fill(operator.token)
        page.keyboard.press("Enter")
        page.get_by_role("heading", name="Runs", exact=True).wait_for()
        yield page
    assert faults == []
