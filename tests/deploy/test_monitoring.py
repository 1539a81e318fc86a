import json
import re
import subprocess
import sys
from pathlib import Path

import typer
import yaml

from streamrec.cli import main
from streamrec.services.queries.problems import REMEDIES
from tests.programs import program

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yml"
RULES = {rule["alert"]: rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]}
PANELS = json.loads((ROOT / "deploy/grafana/streamrec.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]
RUNBOOK = (ROOT / "docs/runbook.md").read_text()

RECOMMEND = 'route="/users/{id}/recommendations"'

# An hour of a healthy installation, in promtool's notation: first value, step each minute, number of steps.
HEALTHY = {
    'up{instance="worker"}': "1+0x60",
    'up{instance="another-program"}': "0+0x60",
    'streamrec_model_version{instance="worker"}': "3+0x60",
    # Each problem comes and goes, as at a restart.
    **{f'streamrec_problem{{name="{name}", instance="worker"}}': "0+0x38 0 1 0+0x19" for name in REMEDIES},
    **{f'streamrec_problem{{name="{name}", instance="serve"}}': "0+0x60" for name in REMEDIES},
    'streamrec_experiment_verdict{experiment="prices", state="waiting"}': "1+0x60",
    "streamrec_lock_wait_seconds_sum": "0+6x60",
    "streamrec_repairs_total": "0+0x34 500+0x25",  # once, after a crash
    'streamrec_http_requests_total{route="/trending", status="200"}': "0+100x60",
    'streamrec_http_requests_total{route="/trending", status="503"}': "0+1x60",
    'streamrec_http_requests_total{route="/readyz", status="503"}': "0+100x60",
    f'streamrec_http_request_seconds_bucket{{{RECOMMEND}, le="0.005"}}': "0+99x60",
    f'streamrec_http_request_seconds_bucket{{{RECOMMEND}, le="1"}}': "0+100x60",
    f'streamrec_http_request_seconds_bucket{{{RECOMMEND}, le="+Inf"}}': "0+100x60",
}

# For each alert: the series that differ, and the labels that the alert takes from them.
FAULTS = {
    **{f"Streamrec{n}": ({f'streamrec_problem{{name="{n}", instance="serve"}}': "1+0x60"}, {}) for n in REMEDIES},
    "StreamrecSilent": ({'streamrec_model_version{instance="worker"}': "3 stale"}, {}),
    "StreamrecProcessDown": ({'up{instance="worker"}': "1+0x9 0+0x50"}, {"instance": "worker"}),
    "StreamrecLockContention": ({"streamrec_lock_wait_seconds_sum": "0+45x60"}, {}),
    "StreamrecRepairsContinue": ({"streamrec_repairs_total": "0+3x60"}, {}),
    "StreamrecHttpErrors": ({'streamrec_http_requests_total{route="/trending", status="503"}': "0+20x60"}, {}),
    "StreamrecHttpSlow": ({f'streamrec_http_request_seconds_bucket{{{RECOMMEND}, le="0.005"}}': "0+50x60"}, {}),
    "StreamrecSplitMismatch": (
        {'streamrec_experiment_verdict{experiment="variety", state="mismatch"}': "1+0x60"},
        {"experiment": "variety"},
    ),
}


def promtool(*arguments):
    done = subprocess.run([program("promtool"), *map(str, arguments)], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_configuration_and_its_rules_are_valid():
    assert f"{len(RULES)} rules found" in promtool("check", "config", ALERTS.with_name("prometheus.yml"))


def test_each_fault_raises_its_alert_and_no_other(tmp_path):
    def scenario(fault, changes, labels):
        def expected(alert):
            rule = RULES[alert]
            return [{"exp_labels": rule["labels"] | labels, "exp_annotations": rule["annotations"]}] * (alert == fault)

        return {
            "name": fault,
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in (HEALTHY | changes).items()],
            "alert_rule_test": [
                {"eval_time": "40m", "alertname": name, "exp_alerts": expected(name)} for name in RULES
            ],
        }

    assert FAULTS.keys() == RULES.keys()
    scenarios = [scenario("healthy", {}, {}), *(scenario(name, *fault) for name, fault in FAULTS.items())]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": scenarios}))
    assert "SUCCESS" in promtool("test", "rules", tmp_path / "tests.yml")


def test_grafanas_queries_are_valid(tmp_path):
    rules = [
        {"record": f"panel:{number}", "expr": query.replace("$__rate_interval", "1m").replace("$job", ".*")}
        for number, query in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in promtool("check", "rules", tmp_path / "rules.yml")


def test_every_metric_that_is_named_exists_and_every_metric_is_plotted():
    program = "import streamrec.web.app, prometheus_client as p; print(p.generate_latest().decode())"
    exposition = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    suffixes = {"counter": [""], "gauge": [""], "histogram": ["_bucket", "_sum", "_count"]}
    families = {
        name: {name + suffix for suffix in suffixes[kind]}
        for name, kind in re.findall(r"# TYPE (streamrec_\w+) (\w+)", exposition)
        if not name.endswith("_created")
    }
    plotted = set(re.findall(r"streamrec_\w+", " ".join(QUERIES)))
    watched = set(re.findall(r"streamrec_\w+", " ".join(rule["expr"] for rule in RULES.values())))
    assert plotted | watched <= set().union(*families.values())
    assert [name for name, series in families.items() if not series & plotted] == []


def test_each_problem_has_an_alert_with_the_same_remedy():
    remedies = {name: rule["annotations"]["remedy"] for name, rule in RULES.items() if "_problem" in rule["expr"]}
    assert remedies == {f"Streamrec{name}": remedy for name, remedy in REMEDIES.items()}


def test_the_runbook_has_one_entry_for_each_alert():
    assert re.findall(r"^### (Streamrec\w+)$", RUNBOOK, re.MULTILINE) == list(RULES)


def test_the_runbook_names_only_real_commands():
    named = set(re.findall(r"(?:`|^ *)streamrec ([a-z][a-z-]*)", RUNBOOK, re.MULTILINE))
    assert {"accept-gap", "rollback"} <= named <= set(typer.main.get_command(main.app).commands)
