"""The trainer against the iALS figures of Rendle et al. (2021) on MovieLens 1M, in the split of He et al. (2017)."""

import numpy as np
import polars as pl

from benchmarks import data_file, finish
from benchmarks.als_peers import likes
from streamrec.signals.als.ials import AlsParams, train

ALPHA = 1 / 0.3  # the paper weighs unobserved pairs by 0.3; here they weigh 1
HYPER = AlsParams(192, ALPHA, 0.007 * (1 + ALPHA), frequency_scaling=1, confidence="linear", sweeps=12)


def main() -> None:
    seen, test = pl.read_parquet(data_file("ml-1m-train")), pl.read_parquet(data_file("ml-1m-test"))
    histories = likes(*seen.select("user_id", "item_id").unique().to_numpy().T)
    factors = train(histories, HYPER, exact=True)
    users = factors.fold_in(histories)[test["user_id"].to_numpy()]

    candidates = np.column_stack([test["item_id"], np.stack(test["negatives"].to_numpy())])
    rows = factors.rows_of(candidates)
    scores = np.take_along_axis(users @ factors.items.T, rows, axis=1) * (rows >= 0)  # never seen: a factor of zero
    # Ties count against the held-out item, and a negative that is that same item is no rival.
    ahead = ((scores >= scores[:, :1]) & (candidates != candidates[:, :1])).sum(axis=1)
    hit_rate, ndcg = np.mean(ahead < 10), np.mean((ahead < 10) / np.log2(ahead + 2))

    missed = ["HR@10 ≥ 0.725"] * int(hit_rate < 0.725) + ["NDCG@10 ≥ 0.448"] * int(ndcg < 0.448)
    finish("rendle", f"HR@10 {hit_rate:.4f}, NDCG@10 {ndcg:.4f} (published: 0.730, 0.453)", missed)


if __name__ == "__main__":
    main()
