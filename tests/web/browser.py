"""Headless Chromium, kept off the network, and what an operator does in it."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.programs import program
from tests.web.serving import TOKEN

REBOUND = "rebound.test"  # a foreign name that this browser resolves to loopback, as DNS rebinding would have it

_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {REBOUND} 127.0.0.1, MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=60_000)


@contextmanager
def chromium():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser:
        yield browser


def press(page, name, within="body"):
    page.locator(within).get_by_role("button", name=name).click()


def look_up(page, user_id):
    page.get_by_label("User id").fill(user_id)
    press(page, "Look up")
    expect(page.locator("#user-summary")).to_contain_text(f"{user_id} · ")


def sign_in(url):
    """The browser keeps these credentials, as it would those typed at its prompt."""
    return url.replace("//", f"//operator:{TOKEN.replace(':', '%3A').replace('/', '%2F')}@")
