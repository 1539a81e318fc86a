import pickle
from urllib.parse import urlsplit

import pytest

from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.progress import no_progress
from streamrec.services.scheduler.cluster_fit import fit_on_cluster
from streamrec.signals.als.params import AlsParams
from streamrec.training import cluster
from tests.logs import clicks


@pytest.fixture
def sent(system, monkeypatch):
    """What a Dask worker is sent, to read its shard with."""
    system.configure(kafka={"properties": {"sasl.password": "hunter2"}}, http={"token": "hunter2"})
    monkeypatch.setattr(cluster, "train", lambda address, read_shard, *_: pickle.dumps(read_shard))
    return fit_on_cluster(system.deployment, Histories.empty(0), AlsParams(8), no_progress)


def test_workers_read_with_their_own_url_and_are_sent_no_secret(system, sent, monkeypatch):
    secrets = "hunter2", "postgresql:", urlsplit(system.url).password
    assert not [secret for secret in secrets if secret.encode() in sent]
    system.load(clicks(200, users=10))
    monkeypatch.setenv("STREAMREC_DATABASE_URL", system.url)
    assert len(pickle.loads(sent)(0, 1)) == 10


def test_a_worker_without_the_schedulers_database_fails_the_retrain_in_one_line(system, sent, monkeypatch):
    with pytest.raises(StreamrecError, match="a Dask worker has no STREAMREC_DATABASE_URL"):
        pickle.loads(sent)(0, 1)
    monkeypatch.setenv("STREAMREC_DATABASE_URL", system.url.removesuffix("postgres") + "template1")
    with pytest.raises(StreamrecError, match="another database"):
        pickle.loads(sent)(0, 1)
