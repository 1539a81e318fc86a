"""A real broker that takes Kafka's unsigned OAUTHBEARER tokens, and drops a client whose token has expired."""

import base64
import json
import time

import pytest

from streamrec.broker.topics import Cluster
from streamrec.errors import OutageError, StreamrecError
from streamrec.local.kafka import LocalKafka
from streamrec.services.admin.check import check
from streamrec.settings import Settings
from tests.logs import click
from tests.system import System, free_port

LIFETIME = 4
OAUTH = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": "OAUTHBEARER", "sasl.oauthbearer.config": "ana"}


def token(config):
    expiry = time.time() + LIFETIME
    parts = {"alg": "none"}, {"sub": config, "exp": expiry}
    return "".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts), expiry


def no_token(config):
    raise PermissionError("hunter2")


class OAuthKafka(LocalKafka):
    def _set_up(self):
        plain, controller, self.oauth_brokers = (
            f"127.0.0.1:{self._port(use)}" for use in ("broker", "controller", "oauth")
        )
        login = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required"
        self._overrides |= {
            "listeners": f"PLAINTEXT://{plain},CONTROLLER://{controller},SASL_PLAINTEXT://{self.oauth_brokers}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "OAUTHBEARER",
            "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": f'{login} unsecuredLoginStringClaim_sub="k";',
            "connections.max.reauth.ms": 60_000,
        }
        super()._set_up()


def test_every_client_gets_tokens_and_renews_them_while_idle(servers, tmp_path):
    with (
        OAuthKafka(tmp_path / "kafka") as kafka,
        System(servers.environment | {"STREAMREC_KAFKA_BROKERS": kafka.brokers}, tmp_path, migrate=False) as system,
    ):
        callback = "tests.broker.test_oauth:token"
        system.configure(kafka_brokers=kafka.oauth_brokers, kafka={"properties": OAUTH, "oauth_callback": callback})
        system.deployment.migrate()
        system.eventually(lambda: not any(finding.problem for finding in check(system.deployment)))
        system.worker()
        system.send([click("u", "i1")])
        system.await_lists({"u": 1})
        time.sleep(LIFETIME + 1)
        system.send([click("u", "i2")])
        system.await_lists({"u": 2})
        assert system.deployment.cluster.require(system.topics.events)


@pytest.mark.parametrize(
    ("kafka", "error", "words"),
    [
        ({"oauth_callback": "tests.broker.test_oauth:no_token"}, OutageError, "no token: it raised PermissionError$"),
        ({"oauth_callback": "absent:token"}, StreamrecError, "cannot import kafka.oauth_callback"),
        ({"oauth_callback": "time:time", "properties": {}}, StreamrecError, "needs sasl.mechanism"),
        ({"properties": {"oauth_cb": "a:b"}}, ValueError, "set kafka.oauth_callback"),
    ],
)
def test_a_callback_that_cannot_work_is_named(kafka, error, words):
    with pytest.raises(error, match=words):
        Cluster(Settings(kafka_brokers=f"127.0.0.1:{free_port()}", kafka={"properties": OAUTH} | kafka))
