"""Headless Chromium that can reach only loopback, and tabs that note what their page does."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# Below the 30 s after which the page reads again anyway, so that only an event can meet an expectation.
PATIENCE_MS = 25_000

needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")


@asynccontextmanager
async def running_browser():
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
        yield browser
        await browser.close()


class Tab:
    def __init__(self, page, url):
        self.page, self.url = page, url
        self.requests, self.errors = [], []
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    async def go(self, place):
        await self.page.goto(f"{self.url}/ui/#/{place}")

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def asked_for(self, path):
        return [url for url in self.requests if url.startswith(f"{self.url}/v1/{path}")]


@asynccontextmanager
async def open_tab(browser, url, *, expected_errors=()):
    """Whatever the test, the page must keep to its own server, and log no other errors than these."""
    async with await browser.new_context(color_scheme="light") as context:
        tab = Tab(await context.new_page(), url)
        yield tab
        assert all(each.startswith(f"{url}/") for each in tab.requests), tab.requests
        assert all(any(part in each for part in expected_errors) for each in tab.errors), tab.errors
