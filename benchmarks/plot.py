"""Draws the table of ratios in docs/benchmarks.md, so that the picture cannot disagree with it."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks import finish

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \| \*\*([\d.]+)(?:–([\d.]+))?×\*\* \| ([\d.]+)×[^|]* \| ([\d.]+)× \|$", re.M)

if __name__ == "__main__":
    rows = ROW.findall((DOCS / "benchmarks.md").read_text())[::-1]
    names = [f"{what} against {peer}".replace("`", "") for what, peer, *_ in rows]
    least, most, must, goal = ([float(row[column] or row[2]) for row in rows] for column in range(2, 6))
    figure, axes = plt.subplots(figsize=(9, 3), layout="constrained")
    axes.barh(names, most, color="#b5d6d8", label="best case")
    axes.barh(names, least, color="#1f7378", label="worst case")
    axes.scatter(must, names, marker="|", s=300, color="#c2410c", label="required", zorder=2)
    axes.scatter(goal, names, marker="|", s=300, color="black", label="goal", zorder=2)
    axes.set(xscale="log", xlabel="times as fast as the peer", xlim=(0.8, None))
    axes.set_xticks(ticks := [1, 2, 3, 5, 10, 20, 50], [f"{tick}×" for tick in ticks])
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    figure.savefig(DOCS / "images" / "speed.png", dpi=110)
    finish("plot", f"{len(rows)} rows in docs/images/speed.png", [])
