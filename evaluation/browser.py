"""Headless Chromium with the network off."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

CHROMIUM = (
    shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
)
OFFLINE_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_FLAGS)


def open_report(browser, directory):
    """Return the rendered page and a list that collects console messages and HTTP requests."""
    page = browser.new_context(offline=True, viewport={"width": 1050, "height": 800}).new_page()
    errors = []
    page.on("console", lambda message: errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on(
        "request", lambda request: request.url.startswith("http") and errors.append(request.url)
    )
    page.goto((directory / "index.html").as_uri())
    page.wait_for_selector("body[data-drawn]")
    return page, errors
