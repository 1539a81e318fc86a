"""The dashboard shows what is true now, and can be used without a mouse."""

from playwright.sync_api import expect

from tests.logs import START, click, clicks
from tests.web.browser import look_up, press, sign_in
from tests.web.serving import TOKEN, refusing_connections, served, train_twice, with_own_database


def test_bad_records_are_a_problem_with_every_cause_and_dropped_type(page, system):
    system.worker()
    system.scheduler()
    with served(system) as api:
        page.goto(api.server.url)
        system.send([b"[]"] * 30 + [b"{"] * 25 + [click("u", "i", type="scroll")] * 2 + [{"user_id": "u"}])
        expect(page.locator("#problems")).to_contain_text("56 of the latest 58 records")
        expect(page.locator("#problems")).to_contain_text("fix the producer")
        causes = ["the record is not a JSON object", "30", "invalid JSON", "25", "item_id is missing", "1"]
        expect(page.locator("#causes td")).to_have_text(causes)
        expect(page.locator("#dropped td")).to_have_text(["type without a weight", "2", "scroll", "2"])
        expect(page.locator("#start")).to_be_hidden()


def test_an_outage_leaves_nothing_on_the_page(page, make_system):
    system = with_own_database(make_system(migrate=False))
    system.load(clicks(10))
    system.worker()
    system.scheduler()
    with served(system) as api:
        page.goto(api.server.url)
        look_up(page, "u1")
        with refusing_connections(system):
            expect(page.locator("#problems li")).to_contain_text(["streamrec check tests"])
            press(page, "Retrain")
            expect(page.locator("#model-notice")).to_contain_text("Postgres is unavailable")
        expect(page.locator("#verdict")).to_have_text("All is well")
        expect(page.locator("body")).not_to_contain_text("Postgres")
        expect(page.locator(".outdated")).to_have_count(0)


def test_a_status_that_is_slow_to_come_is_not_taken_for_a_good_one(page, system):
    with served(system) as api:
        page.goto(api.server.url)
        expect(page.locator("#verdict")).to_have_text("Waiting for events")
        with system.connect() as blocker:
            blocker.execute("LOCK TABLE counts")
            expect(page.locator("#verdict")).to_have_text("Checking…")
        expect(page.locator("#verdict")).to_have_text("Waiting for events")


def test_retrain_asks_once_until_that_retrain_has_ended(page, system):
    asked = []
    page.on("request", lambda request: request.method == "POST" and asked.append(request.url))
    with served(system) as api:
        page.goto(api.server.url)
        page.locator("#retrain").dblclick(delay=100)
        expect(page.locator("#retraining")).to_contain_text("waiting for the scheduler")
        system.sql("UPDATE retrains SET status = 'running', message = 'fitting'")
        expect(page.locator("#retraining")).to_contain_text("fitting")
        page.keyboard.press("Enter")
        system.sql("UPDATE retrains SET status = 'failed', finished_at = now()")
        expect(page.locator("#retrain")).to_be_enabled()
        assert len(asked) == 1
        page.keyboard.press("Enter")
        system.eventually(lambda: system.sql("SELECT count(*) FROM retrains") == [(2,)])


def test_the_user_on_show_is_followed_through_events_and_erasure(page, system):
    with served(system) as api:
        page.goto(api.server.url)
        look_up(page, "ana")
        expect(page.locator("#user-summary")).to_contain_text("no such user")
        system.load([click("ana", "song", type="listen", timestamp=START + n) for n in range(10)])
        expect(page.locator("#history td").nth(2)).to_have_text("likedstrength 10")
        system.load([click("ana", "song", type="dislike", timestamp=START + 86_400)])
        expect(page.locator("#history td").nth(2)).to_contain_text("disliked")
        events, opinion = page.locator("#history td").all_inner_texts()[1:3]
        assert all(word in events for word in ("11", "listen", "dislike"))
        assert all(word in opinion for word in ("last like 1", "last dislike 1"))
        assert api.delete("/users/ana").json()["existed"]
        expect(page.locator("#history")).to_have_text("This user has no history.")
        press(page, "Erase…")
        press(page, "Erase", "dialog")
        expect(page.locator("#user-notice")).to_have_text("There was no user ana.")


def test_the_keyboard_keeps_its_place_through_a_refresh(page, system):
    train_twice(system)
    with served(system) as api:
        page.goto(api.server.url)
        button = page.get_by_role("button", name="Roll back")
        expect(button).to_be_visible()
        for _ in range(9):  # the span, three plots, the report's two, Retrain, the table and then its button
            page.keyboard.press("Tab")
        expect(button).to_be_focused()
        system.train()
        expect(page.locator("#versions tbody tr")).to_have_count(3)
        page.keyboard.press("Enter")
        expect(page.locator("dialog")).to_contain_text("Switch to model 1?")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        expect(page.locator("#versions")).to_contain_text("1 pinned")
        expect(page.locator("#versions")).to_be_focused()


def test_a_wrong_token_gets_a_page_that_says_what_to_do(page, system, browser):
    with served(system, TOKEN) as api:
        with browser.new_context(http_credentials={"username": "ana", "password": "wrong"}) as context:
            refused = context.new_page()
            assert refused.goto(api.server.url).status == 401
            expect(refused.locator("p")).to_contain_text("The token is missing or wrong. Sign in again")
        assert "error" in api.get("/status").json()
        page.goto(sign_in(api.server.url))
        expect(page.locator("#verdict")).to_have_text("Waiting for events")
        page.route("**/status", lambda route: route.fulfill(status=401))
        expect(page.locator("#problems")).to_contain_text("reload this page to sign in again")
