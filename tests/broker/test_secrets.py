"""Wherever a secret is put by mistake, no error or log repeats it."""

import json
import logging

import pytest

from streamrec.broker.registry import require_registry
from streamrec.broker.topics import Cluster
from streamrec.errors import StreamrecError
from streamrec.redaction import redacted
from streamrec.settings import Settings, load_settings
from streamrec.settings.sources import RegistrySettings
from tests.system import free_port

SASL = {"security.protocol": "SASL_PLAINTEXT"}
UNSIGNED = SASL | {"sasl.mechanism": "OAUTHBEARER", "enable.sasl.oauthbearer.unsecure.jwt": "true"}


def test_check_names_a_bad_property_but_not_its_value(system):
    system.configure(kafka={"properties": {"security.protocol": "hunter2"}})
    done = system.cli("check", "--json", expect=1)
    assert "security.protocol" in json.loads(done.stdout)[-1]["problem"]
    assert "hunter2" not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "properties",
    [
        {"debug": "broker,hunter2"},
        {"compression.type": 'a "hunter2" b'},
        SASL | {"sasl.mechanism": "hunter2"},
        UNSIGNED | {"sasl.oauthbearer.config": "principal=me key=hunter2", "debug": "all"},
    ],
)
def test_kafka_errors_and_debug_logs_quote_no_value(properties, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(StreamrecError, match=r"\*\*\*") as raised:
        Cluster(
            Settings(kafka_brokers=f"127.0.0.1:{free_port()}", kafka={"properties": properties})
        ).require_reachable()
    assert "hunter2" not in str(raised.value) + caplog.text


@pytest.mark.parametrize(
    ("url", "properties"),
    [
        ("http://127.0.0.1:hunter2/x@127.0.0.1:PORT", {}),
        ("http://127.0.0.1:hunter2#x@127.0.0.1:PORT", {}),
        ("me:hunter2@127.0.0.1:PORT", {}),
        ("http://me:a@hunter2@127.0.0.1:PORT", {}),
        ("http://127.0.0.1:PORT", {"timeout": "hunter2"}),
        ("http://127.0.0.1:PORT", {"basic.auth.credentials.source": "hunter2"}),
        ("http://127.0.0.1:PORT", {"basic.auth.user.info": "hunter2"}),
    ],
)
def test_registry_errors_quote_no_password(url, properties):
    with pytest.raises(StreamrecError) as raised:
        require_registry(RegistrySettings(url=url.replace("PORT", str(free_port())), properties=properties))
    assert "hunter2" not in str(raised.value).lower()


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("KAFKA_BROKERS", "me:hunter2@127.0.0.1:9"),
        ("KAFKA__PROPERTIES", '{"sasl.password=hunter2": ""}'),
        ("KAFKA__PROPERTIES", "sasl.password=hunter2"),
        ("KAFKA__PROPERTIES__SASL_PASSWORD", "hunter2\udcff"),
        ("DATABASE_URL", "postgresql://me:hunter2\udcff@127.0.0.1/db"),
    ],
)
def test_a_bad_setting_is_named_but_not_quoted(monkeypatch, variable, value):
    monkeypatch.setenv(f"STREAMREC_{variable}", value)
    with pytest.raises(StreamrecError, match=r"(?i)kafka|database_url") as raised:
        load_settings()
    assert "hunter2" not in str(raised.value)


def test_redaction_leaves_other_words_whole():
    assert redacted("ssl.key: bad keys, key or 1.", ["key", "1"]) == "ssl.key: bad keys, *** or 1."
