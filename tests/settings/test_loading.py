import traceback

import pytest

from streamrec.errors import StreamrecError
from streamrec.settings import Settings, load_settings
from streamrec.settings.services import RESERVED_PROPERTIES

SECRET = "hunter2"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text="", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"STREAMREC_{name}", value)
        (tmp_path / "settings.toml").write_text(text, "utf-8")
        return load_settings(tmp_path / "settings.toml")

    return load


def revealed(secrets):
    return {name: secret.get_secret_value() for name, secret in secrets.items()}


def test_nothing_set_gives_the_defaults():
    assert load_settings() == Settings()


def test_a_variable_overrides_one_key_and_leaves_the_rest_of_its_table(load):
    settings = load('namespace = "file"\n[model]\nfactors = 16\nsweeps = 3', NAMESPACE="shell", MODEL__FACTORS="32")
    assert (settings.namespace, settings.model.factors, settings.model.sweeps) == ("shell", 32, 3)
    assert (settings.topics.events, settings.group) == ("shell.events", "shell")


def test_an_empty_variable_is_unset(load):
    settings = load('namespace = "file"\n[model]\nfactors = 16', NAMESPACE="", MODEL__FACTORS="")
    assert (settings.namespace, settings.model.factors) == ("file", 16)


def test_the_option_names_the_file_before_the_variable_does(load, tmp_path):
    (tmp_path / "other.toml").write_text('namespace = "other"', "utf-8-sig")
    assert load('namespace = "option"', CONFIG=str(tmp_path / "other.toml")).namespace == "option"
    assert load_settings().namespace == "other"


def test_variables_reach_into_lists_maps_and_sources(load):
    settings = load(
        '[events.weights]\nshare = 4\n[sources.shop]\nitem_id = "sku"',
        EVENTS__WEIGHTS__SAVE="2.5",
        EVENTS__IGNORE_TYPES='["click"]',
        SOURCES__SHOP__USER_ID="customer",
        RANKING='{"list_length": 7}',
    )
    weights = settings.events.counted_weights
    assert (weights["share"], weights["save"], weights["like"], "click" in weights) == (4, 2.5, 3, False)
    assert (settings.source("shop").user_id, settings.source("shop").item_id) == (("customer",), ("sku",))
    assert settings.ranking.list_length == 7


@pytest.mark.parametrize(
    ("text", "variables", "message"),
    [
        ("namspace = 'a'", {}, "unknown setting namspace"),
        ("[model]\nfactor = 8", {}, "unknown setting model.factor"),
        ("[sources.shop]\nuser = 'a'", {}, "unknown setting sources.shop.user"),
        ("", {"NAMSPACE": "a"}, "unknown setting STREAMREC_NAMSPACE"),
        ("", {"MODEL_FACTORS": "8"}, "unknown setting STREAMREC_MODEL_FACTORS"),
        ("", {"MODEL__FACTOR": "8"}, "unknown setting model.factor"),
        ("[model]\nfactors = 0", {}, "bad setting model.factors"),
        ("[model]\nalpha = nan", {}, "bad setting model.alpha"),
        ("", {"MODEL__FACTORS": "many"}, "bad setting model.factors"),
        ("", {"MODEL": "{"}, "bad setting.*model"),
        ("[kafka]\nevents_topic = 't'\nitems_topic = 't'", {}, "topic t is named for two purposes"),
        ("[model", {}, "cannot read the settings in .*settings.toml"),
    ],
)
def test_a_mistake_is_named_in_one_line(load, text, variables, message):
    with pytest.raises(StreamrecError, match=message) as raised:
        load(text, **variables)
    assert "\n" not in str(raised.value)


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(StreamrecError, match=r"cannot read the settings in .*absent\.toml"):
        load_settings(tmp_path / "absent.toml")


def test_kafka_properties_may_be_quoted_dotted_or_variables(load):
    settings = load(
        '[kafka.properties]\n"linger.ms" = 5\nsasl.username = "file"\nenable.ssl.certificate.verification = true',
        KAFKA__PROPERTIES__SASL_USERNAME="shell",
        KAFKA__PROPERTIES__SASL_PASSWORD="007",
    )
    assert revealed(settings.kafka.properties) == {
        "linger.ms": "5",
        "sasl.username": "shell",
        "sasl.password": "007",
        "enable.ssl.certificate.verification": "true",
    }


@pytest.mark.parametrize("name", sorted(RESERVED_PROPERTIES))
def test_a_reserved_property_is_refused_however_it_is_spelled(load, name):
    refused = f"streamrec sets {name} itself"
    for key in f'"{name}"', name:
        with pytest.raises(StreamrecError, match=refused):
            load(f"[kafka.properties]\n{key} = 'x'")
    with pytest.raises(StreamrecError, match=refused):
        load(**{f"KAFKA__PROPERTIES__{name.replace('.', '_').upper()}": "x"})


def test_secrets_are_not_printed(load):
    settings = load(
        f"[kafka.properties]\n'sasl.password' = '{SECRET}'\n[registry.properties]\n'basic.auth.user.info' = '{SECRET}'",
        DATABASE_URL=f"postgresql://me:{SECRET}@localhost/db",
        REGISTRY__URL=f"http://me:{SECRET}@localhost",
        HTTP__TOKEN=SECRET,
    )
    assert settings.http.token.get_secret_value() == SECRET
    assert SECRET not in f"{settings!r} {settings} {settings.model_dump()} {settings.model_dump_json()}"


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        (f"database_uri = '{SECRET}'", {}),
        (f"database_url = ['{SECRET}']", {}),
        (f"database_url = {SECRET}", {}),
        (f"[kafka.properties]\nacks = 0\n'sasl.password' = '{SECRET}'", {}),
        ("", {"DATABASE_URI": SECRET}),
        ("", {"HTTP": f'{{"token": "{SECRET}"'}),
        ("", {"HTTP__TOKEN": SECRET, "HTTP__PORT": "-1"}),
    ],
)
def test_secrets_stay_out_of_errors(load, text, variables):
    with pytest.raises(StreamrecError) as raised:
        load(text, **variables)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
