"""Training on a Dask cluster on loopback: the loss against one machine's, bytes moved, and memory on each worker."""

import re
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from distributed import Client, LocalCluster

from benchmarks import finish
from benchmarks.als_peers import histories_of
from benchmarks.loss import loss
from streamrec.history.histories import Histories
from streamrec.signals.als.ials import AlsParams, train
from streamrec.training import cluster

LOG, WORKERS, HYPER = "news", 4, AlsParams(64)


def read_shard(parts: list[str], shard: int, shards: int) -> Histories:
    return Histories(**np.load(parts[shard]))


def main() -> None:
    histories, sent = histories_of(LOG), []
    alone = train(histories, HYPER)
    with (
        TemporaryDirectory() as folder,
        LocalCluster(n_workers=WORKERS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask,
        Client(dask) as client,
    ):
        parts = [f"{folder}/{shard}.npz" for shard in range(WORKERS)]
        for shard, path in enumerate(parts):
            np.savez(path, **vars(histories.take(np.arange(shard, len(histories), WORKERS))))

        def peak_megabytes() -> float:
            status = client.run(lambda: Path("/proc/self/status").read_text()).values()
            return max(int(re.findall(r"VmHWM:\s*(\d+)", text)[0]) for text in status) * 1024 / 1e6

        def count_bytes(*_: object) -> None:
            sent.append(sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values()))

        few = histories.take(np.arange(100))
        cluster.train(dask.scheduler_address, lambda *_: few, HYPER)  # loads the code, for the baseline
        idle = peak_megabytes()
        factors = cluster.train(dask.scheduler_address, partial(read_shard, parts), HYPER, count_bytes)
        busy = peak_megabytes()

    gap = loss(factors, histories) / loss(alone, histories) - 1
    figures = (
        f"{LOG} on {WORKERS} workers: loss {gap:+.5%} from one machine's, "
        f"{np.diff(sent).mean() / 1e6:.0f} MB a sweep between workers, {busy:.0f} MB a worker ({idle:.0f} MB idle)"
    )
    finish("cluster", figures, ["loss within 0.1%"] * (abs(gap) > 1e-3))


if __name__ == "__main__":
    main()
