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

    async def sign_in(self, secret, place):
        await self.go(place)
        await self.page.get_by_label("Token's secret").fill(secret)
        await self.page.keyboard.press("Enter")
        await expect(self.page.get_by_role("banner")).to_contain_text("Token: ")

    @property
    def main(self):
        return self.page.get_by_role("main")

    @property
    def status(self):
        """The badge beside the view's title."""
        return self.page.locator(".heading > .badge")

    @property
    def actions(self):
        return self.page.get_by_role("group", name="Actions").locator("a, button")

    @property
    def dialog(self):
        return self.page.get_by_role("dialog")

    def button(self, name):
        return self.main.get_by_role("button", name=name, exact=True)

    def field(self, name):
        return self.page.get_by_label(name, exact=True)

    async def confirm(self, effect):
        """Agrees to the open dialog, which must name this effect."""
        await expect(self.dialog).to_contain_text(effect)
        await self.dialog.locator("button.primary").click()
        await expect(self.dialog).to_have_count(0)

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def asked_for(self, path):
        return [url for url in self.requests if url.startswith(f"{self.url}/v1/{path}")]


@asynccontextmanager
async def open_tab(browser, url, *, expected_errors=(), other_origins=(), **options):
    """Whatever the test, the page must keep to its own server, and log no other errors than these."""
    async with await browser.new_context(**{"color_scheme": "light"} | options) as context:
        tab = Tab(await context.new_page(), url)
        yield tab
        own = tuple(f"{each}/" for each in (url, f"blob:{url}", *other_origins))
        assert all(each.startswith(own) for each in tab.requests), tab.requests
        assert all(any(part in each for part in expected_errors) for each in tab.errors), tab.errors
