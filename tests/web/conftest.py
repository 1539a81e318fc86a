import pytest

from tests.web.browser import chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def page(browser):
    """Fails its test on an error in a script, or a breach of the content policy."""
    with browser.new_context() as context:
        opened, complaints = context.new_page(), []
        opened.on("pageerror", complaints.append)
        opened.on(
            "console", lambda note: "Policy" in note.text and "frame" not in note.text and complaints.append(note)
        )
        yield opened
        assert complaints == []
