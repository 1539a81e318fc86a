"""Training on a Dask cluster."""

from importlib.util import find_spec

from streamrec.errors import StreamrecError

if not find_spec("distributed"):
    raise StreamrecError("model.cluster_address needs Dask; install streamrec[dask]")

from streamrec.training.cluster.fit import train

__all__ = ["train"]
