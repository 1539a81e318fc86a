"""Fitting on a Dask cluster whose workers read Postgres with credentials of their own, so no secret passes Dask."""

from contextlib import closing
from functools import partial

from streamrec.errors import StreamrecError
from streamrec.history.histories import Histories
from streamrec.progress import Progress
from streamrec.services.runtime.deployment import Deployment
from streamrec.services.writing.histories import shard
from streamrec.settings import Settings, load_settings
from streamrec.signals.als.factors import Factors
from streamrec.signals.als.params import AlsParams
from streamrec.store.database import Database, identity
from streamrec.store.migrate import require_current


def fit_on_cluster(deployment: Deployment, sample: Histories, als_params: AlsParams, progress: Progress) -> Factors:
    """Fit every user, not only `sample`, on the cluster at `model.cluster_address`.

    Raises `StreamrecError` if a worker has no database URL, or one of another database.
    """
    from streamrec.training import cluster

    settings = deployment.settings
    with deployment.database.transaction() as tx:
        read_shard = partial(_read_shard, settings.namespace, identity(tx))
    return cluster.train(settings.model.cluster_address or "", read_shard, als_params, progress)


def _read_shard(namespace: str, expected: str, index: int, shards: int) -> Histories:
    """Runs on a Dask worker."""
    if (url := load_settings().database_url) is None:
        raise StreamrecError("a Dask worker has no STREAMREC_DATABASE_URL; set it on each, as secrets are not sent")
    database = Database(Settings(database_url=url, namespace=namespace))
    with closing(database), database.long_transaction(snapshot=True) as tx:
        if identity(tx) != expected:
            raise StreamrecError("a Dask worker's STREAMREC_DATABASE_URL names another database than the scheduler's")
        require_current(database)
        return shard(tx, index, shards)
