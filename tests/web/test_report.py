"""The report wherever it is shown, from events and impressions sent through Kafka."""

import json
import time

import pytest
from playwright.sync_api import expect
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from streamrec.cli.main import app
from streamrec.services.monitor import Monitor
from streamrec.services.queries.report import read_report
from tests.logs import click, clicks, counts, item_ids
from tests.outcomes import DAY, counted, impression
from tests.web.serving import served

MARKUP = "<b>[red]$x$\x1b[2J</b>"
USERS = [f"u{n}" for n in range(300)]
VARIANTS = {"control": {}, "holdout": {"ranker": "trending"}}


def run(system, **experiment):
    system.stop_threads()
    system.configure(experiments={"order": {"variants": VARIANTS} | experiment})
    system.worker()
    fingerprint = system.settings.experiment("default").fingerprint
    system.eventually(lambda: fingerprint in str(system.sql("SELECT list_settings FROM state")))


@pytest.fixture
def tried(system):
    """Everyone is shown two items. Control clicks one, and holdout buys another, at 2.5, two days ago."""
    system.load([{"item_id": "tea", "attributes": {"price": 2.5}}])
    run(system)
    now, variants = time.time(), system.settings.experiment("default").variants_of(USERS)
    system.users = {name: variants.count(name) for name in VARIANTS}
    records = [impression("u0", "a", slot=MARKUP, variant=MARKUP, timestamp=now)]
    for user, variant in zip(USERS, variants, strict=True):
        records += [impression(user, item, timestamp=now) for item in "ab"]
        bought = click(user, "tea", type="purchase", value=2, timestamp=now - 2 * DAY)
        records.append(click(user, "a", timestamp=now) if variant == "control" else bought)
    system.send(records)
    counted(system)
    return system


def command(system, *arguments):
    done = CliRunner().invoke(app, ["report", *map(str, arguments)], env=system.environment | {"COLUMNS": "200"})
    assert done.exit_code == 0, done.output
    return done.output


def test_the_route_the_command_the_page_and_the_metrics_agree(tried, tmp_path, page):
    with served(tried) as api:
        report = api.get("/report").json()
        assert api.get("/report", params={"days": 0}).status_code == 422
        refused = api.get("/report", params={"days": 93})
        assert refused.status_code == 422 and "for 92 days, not 93" in refused.json()["error"]
        Monitor(tried.deployment).export_report()
        families = text_string_to_metric_families(api.get("/metrics").text)
    control, holdout, foreign = report["rows"]
    users = tried.users
    assert [control[name] for name in ("variant", "users", "clicks")] == ["control", users["control"], users["control"]]
    assert control["click_rate"]["low"] < control["click_rate"]["value"] == 0.5 < control["click_rate"]["high"]
    assert (holdout["by_type"], holdout["revenue"]) == ({"purchase": users["holdout"]}, 5 * users["holdout"])
    assert (foreign["slot"], foreign["experiment"], foreign["hit_rate"]) == (MARKUP, None, None)
    [verdict] = report["verdicts"]
    assert (verdict["goal"], verdict["winner"]) == ("clicks", "control")
    assert json.loads(command(tried, "--json")) == report

    recent = json.loads(command(tried, "--json", "--days", 2))
    assert (recent["rows"][1]["revenue"], recent["verdicts"]) == (0, [verdict])

    assert "all time" not in command(tried, "--days", 92)

    text = command(tried, "--html", tmp_path / "report.html")
    assert verdict["reason"] in text and "50.0% (" in text and "<b>[red]$x$" in text and "\x1b" not in text
    page.goto((tmp_path / "report.html").as_uri())
    expect(page.locator("p").first).to_contain_text(verdict["reason"])
    expect(page.get_by_label("Revenue per user, by day")).to_contain_text(time.strftime("%b %d", time.gmtime()))
    expect(page.locator("b")).to_have_count(0)

    series = {(s.name, *map(s.labels.get, sorted(s.labels))): s.value for family in families for s in family.samples}
    assert series["streamrec_report_figure", "order", "revenue", "default", "holdout"] == holdout["revenue"]
    assert series["streamrec_report_estimate", "value", "order", "click rate", "default", "control"] == 0.5
    assert series["streamrec_experiment_verdict", "order", "won", "control"] == 1


def test_the_dashboard_shows_the_verdict_and_a_changed_experiment_starts_again(tried, page):
    with served(tried) as api:
        page.goto(api.server.url)
        expect(page.locator("#verdicts")).to_contain_text("control wins")
        expect(page.locator("#outcomes")).to_contain_text(MARKUP[:12])
        revenue = page.locator("#daily > div").last
        expect(revenue.locator(".figure")).to_have_text(["0", "0"])
        revenue.locator("svg").press("ArrowLeft")
        expect(revenue.locator(".figure")).to_have_text(["–", "5"])
        assert not any(word in page.inner_text("#report") for word in ("NaN", "null", "undefined"))

    run(tried, goal="revenue")
    report = read_report(tried.deployment)
    assert [row.users for row in report.rows if row.experiment] == [0, 0]
    assert {row.variant: row.users for row in report.ended} == tried.users
    assert report.verdicts[0].reason == "No winner yet: wait until control and holdout have users."
    variants = tried.settings.experiment("default").variants_of(USERS)
    kinds = [{"control": "click", "holdout": "purchase"}[variant] for variant in variants]
    tried.send(click(user, "tea", type=kind, timestamp=time.time()) for user, kind in zip(USERS, kinds, strict=True))
    counted(tried)
    assert read_report(tried.deployment).verdicts[0].winner == "holdout"


def test_hits_show_without_impressions_and_decide_nothing(system):
    assert "Nothing has been counted" in command(system)
    system.configure(experiments={"order": {"variants": VARIANTS}})
    assert "starts once a worker starts" in command(system)
    system.load(history := clicks(1_500, users=150))
    version = system.train()
    run(system)
    lists = system.await_lists(counts(history), version)
    system.send(
        click(user, item_ids(found)[0] if found["variant"] == "control" else "other", timestamp=time.time())
        for user, found in lists.items()
    )
    counted(system)
    report = read_report(system.deployment)
    assert [(row.hit_rate.value, row.click_rate) for row in report.rows] == [(1, None), (0, None)]
    assert (report.verdicts[0].goal, report.verdicts[0].winner) == ("positive events", None)
