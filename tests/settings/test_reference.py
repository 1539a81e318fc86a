import re
from datetime import UTC, datetime
from pathlib import Path

from docs import generate_settings
from streamrec.services.runtime.schedule import trigger_for
from streamrec.settings import Settings, load_settings

EXAMPLE = Path(__file__).parents[2] / "deploy/streamrec.example.toml"


def test_the_page_is_current():
    written = generate_settings.PAGE.read_text("utf-8")
    assert written == generate_settings.page(), "run `python docs/generate_settings.py`"


def test_each_default_on_the_page_works_in_its_variable(monkeypatch):
    rows = re.findall(r"^\| `\w+` \| `(STREAMREC_\w+)` \| `(.+?)` \|", generate_settings.page(), re.MULTILINE)
    assert ("STREAMREC_MODEL__FACTORS", "64") in rows
    for variable, default in rows:
        monkeypatch.setenv(variable, default.strip('"'))
    monkeypatch.setenv("STREAMREC_EXPERIMENTS__NAME__VARIANTS", '{"a": {}, "b": {}}')  # it has no default
    experiments = {"name": {"variants": {"a": {}, "b": {}}}}
    defaults = Settings.model_validate({"sources": {"name": {}}, "slots": {"name": {}}, "experiments": experiments})
    assert load_settings().model_dump() == defaults.model_dump()


def test_the_toml_on_the_page_loads(tmp_path):
    [example] = re.findall(r"```toml\n(.*?)```", generate_settings.page(), re.DOTALL)
    (tmp_path / "example.toml").write_text(example)
    assert "sasl.username" in load_settings(tmp_path / "example.toml").kafka.properties


def test_the_example_file_loads():
    settings = load_settings(EXAMPLE)
    assert settings.database_url and settings.kafka_brokers
    assert {"add_to_cart", "click"} <= settings.events.counted_weights.keys()
    noon = datetime(2026, 3, 6, 12, tzinfo=UTC)
    assert trigger_for(settings.scheduler).get_next_fire_time(noon, noon) == datetime(2026, 3, 7, 3, 30, tzinfo=UTC)
