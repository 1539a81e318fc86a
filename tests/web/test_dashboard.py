import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from streamrec.store import activity, intake, retrains
from tests.logs import START, click, clicks
from tests.web.browser import REBOUND, look_up, press, sign_in
from tests.web.serving import TOKEN, operator_state, served, train_twice

MARKUP = "<img src=x onerror=\"document.title='run'\"></td><script>document.title='run'</script>&amp;"


@pytest.fixture
def other_site(tmp_path):
    """The port of a server of `tmp_path`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def test_an_empty_installation_says_how_to_begin_and_fetches_nothing_from_elsewhere(page, system):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    with served(system) as api:
        page.goto(api.server.url)
        expect(page.locator("#verdict")).to_have_text("Waiting for events")
        expect(page.locator("#steps code").first).to_have_text("streamrec import FILE")
        expect(page.locator("#problems")).to_be_hidden()
        expect(page.locator("#versions")).to_contain_text("No model yet")
        look_up(page, "nobody")
        expect(page.locator("#list")).to_have_text("There is nothing to recommend yet.")
        assert not any(word in page.inner_text("body") for word in ("NaN", "null", "undefined"))
    assert all(url.startswith(f"{api.server.url}/") for url in urls)

    system.stop_threads()
    expect(page.locator("#problems")).to_contain_text("the server does not answer")
    expect(page.locator("#figures")).to_have_class("outdated")


def test_plots_show_the_samples_and_break_where_none_came(page, system):
    for age, lag in [(200, 900), (190, 700), (10, 1234), (0, 1234)]:
        system.sql("INSERT INTO samples VALUES (now() - %s * interval '1 s', 'w', 2500, 800, %s, 0.045)", age, lag)
    with served(system) as api:
        page.goto(api.server.url)
        expect(page.locator("#plots .figure")).to_have_text(["2.5K", "800", "1.23K", "45 ms"])
        expect(page.locator("#lag .curve")).to_have_count(2)
        page.locator("#lag svg").hover(position={"x": 50, "y": 50})
        expect(page.locator("#lag .figure")).to_have_text("900")
        page.locator("#lag svg").press("ArrowRight")
        expect(page.locator("#lag .figure")).to_have_text("700")


def test_an_operator_retrains_rolls_back_and_unpins(page, system):
    system.load(clicks(400))
    with served(system, TOKEN) as api:
        first, versions = system.train(), page.locator("#versions tbody td:first-child")
        page.goto(sign_in(api.server.url))
        expect(page.locator("#refreshing")).to_contain_text("0 of 40 lists are current")

        press(page, "Retrain")
        expect(page.locator("#retraining")).to_contain_text("waiting for the scheduler")
        system.sql("UPDATE retrains SET status = 'running', message = 'fitting', fraction = 0.4 WHERE id = 2")
        expect(page.locator("#retraining progress")).to_have_attribute("value", "0.4")
        system.sql("UPDATE retrains SET status = 'queued' WHERE id = 2")
        system.scheduler()
        system.worker()
        expect(page.locator("#retraining")).to_contain_text("model 2 is live", timeout=400_000)
        expect(versions).to_have_text(["2 active", "1"])
        expect(page.locator("#refreshing")).to_contain_text("every list is current")
        expect(page.locator("#verdict")).to_have_text("All is well")

        press(page, "Roll back")
        press(page, "Switch", "dialog")
        expect(versions).to_have_text(["2", "1 pinned"])
        expect(page.locator("#retraining")).to_contain_text("model 2 was live until it was replaced")
        assert system.sql("SELECT active_version, pinned FROM state") == [(first, True)]
        press(page, "Unpin")
        expect(versions).to_have_text(["2", "1 active"])
        expect(page.locator("#retrain")).to_be_focused()
        expect(page.locator("main")).not_to_contain_text("pinned")

        system.sql("UPDATE model_chunks SET data = 'x' WHERE version = 2")
        press(page, "Activate")
        press(page, "Switch", "dialog")
        expect(page.locator("#model-notice")).to_contain_text("fails its checksum")


def test_erasing_needs_a_yes_and_takes_the_user_on_show(page, system):
    system.load([click(name, "i1", timestamp=START) for name in ("..", "a/b?c#d%", "typed later")])
    with served(system) as api:
        page.goto(api.server.url)
        for name in ("..", "a/b?c#d%"):
            look_up(page, name)
            page.get_by_label("User id").fill("typed later")
            before = operator_state(system)
            for decline in (lambda: page.keyboard.press("Escape"), lambda: page.keyboard.press("Enter")):
                press(page, "Erase…")
                decline()
                expect(page.locator("dialog")).to_be_hidden()
            assert operator_state(system) == before
            press(page, "Erase…")
            press(page, "Erase", "dialog")
            expect(page.locator("#user-notice")).to_have_text(f"Erased {name} and their 1 event.")
    assert system.sql("SELECT id FROM users") == [("typed later",)]


def test_titles_ids_and_reasons_stay_text(page, system):
    events = [
        event | {"user_id": event["user_id"] + MARKUP, "item_id": event["item_id"] + MARKUP} for event in clicks(400)
    ]
    system.load(events)
    system.load([{"item_id": event["item_id"], "title": f"title {MARKUP}{'W' * 300}"} for event in events])
    system.train()
    system.sql('INSERT INTO dead_letters (topic, partition, "offset", reason) VALUES (%s, 0, 0, %s)', MARKUP, MARKUP)
    with system.deployment.database.transaction() as tx:
        activity.count(tx, "test", {MARKUP: 1, "type without a weight": 1})
        intake.count_causes(tx, "test", "dead letter", {MARKUP: 1})
        retrains.request(tx, "operator")
    system.sql("UPDATE retrains SET status = 'failed', message = %s, finished_at = now()", MARKUP)
    with served(system) as api:
        page.goto(api.server.url)
        look_up(page, f"u1{MARKUP}")
        page.locator("#history a").first.click()
        for part in ("item-summary", "placement", "similar", "together"):
            expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
        press(page, "Erase…")
        for part in ("history", "list", "dead-letters", "problems", "dropped", "causes", "retraining", "confirm"):
            expect(page.locator(f"#{part}")).to_contain_text(MARKUP)
        expect(page.locator("#list tbody td:last-child").first).to_contain_text(f"after title {MARKUP}")
        assert page.locator("main img, main script, dialog img").count() == 0
        assert page.title().endswith("streamrec")
        for width in (1280, 1000, 800, 390, 320):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            cut_off = "parts => parts.filter(part => part.scrollWidth > part.clientWidth).map(part => part.id)"
            assert page.locator(".scrolls").evaluate_all(cut_off) == [], width


@pytest.mark.parametrize("token", [None, TOKEN], ids=["open", "signed in"])
def test_another_page_can_neither_act_nor_read(page, system, other_site, tmp_path, token):
    train_twice(system)
    with served(system, token) as api:
        url, before = api.server.url, operator_state(system)
        page.goto(sign_in(url))
        expect(page.locator("#versions")).to_contain_text("active")
        forms = "".join(
            f"<form method=post action={url}/{to}><button>{to}</button></form>" for to in ("retrains", "rollback")
        )
        (tmp_path / "index.html").write_text(f"{forms}<iframe src={url}></iframe><a href={url}>link</a>")
        attempts = """url => Promise.allSettled([
            fetch(`${url}/retrains`, {method: "POST", mode: "no-cors", credentials: "include"}),
            fetch(`${url}/rollback`, {method: "POST", mode: "no-cors", credentials: "include"}),
            fetch(`${url}/users/u1`, {method: "DELETE", credentials: "include"}),
            fetch(`${url}/users/u1/history`, {credentials: "include"}),
        ]).then(results => results.map(result => result.status))"""
        for host in ("127.0.0.1", "localhost"):  # the same site on another port, and another site
            for form in ("retrains", "rollback"):
                page.goto(f"http://{host}:{other_site}")
                with page.expect_navigation() as navigation:
                    press(page, form)
                assert navigation.value.status == 403
            page.goto(f"http://{host}:{other_site}")
            assert page.evaluate(attempts, url) == ["rejected"] * 4
            assert page.frame_locator("iframe").locator("#retrain").count() == 0
        assert operator_state(system) == before
        page.get_by_text("link").click()
        expect(page.locator("#versions")).to_contain_text("active")


def test_a_name_rebound_to_loopback_reads_nothing(page, system):
    with served(system) as api:
        assert page.goto(f"http://{REBOUND}:{api.server.port}/users/u1/history").status == 403
