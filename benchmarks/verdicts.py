"""How often verdicts are wrong, and how soon they are right, on simulated users and with a look every day."""

import argparse
import statistics

from tests.inference.simulation import first_wins

EVEN, HOLDOUT, THREE = {"a": 1, "b": 1}, {"a": 90, "b": 10}, {"a": 45, "b": 45, "c": 10}
SAME = [(shares, 5_000, 90, goal, 0) for goal in ("clicks", "revenue") for shares in (EVEN, HOLDOUT, THREE)]
BETTER = [(EVEN, 20_000, 30, "clicks", 0.1), (THREE, 50_000, 30, "clicks", 0.1), (EVEN, 150_000, 30, "revenue", 0.1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500, help="of each case without a lift; a fifth as many with one")
    runs = parser.parse_args().runs
    print(
        "| goal | shares | users | days | lift | runs | right wins | false wins | median day |",
        "|---" * 9 + "|",
        sep="\n",
    )
    for shares, users, days, goal, lift in SAME + BETTER:
        wins = first_wins(runs // 5 if lift else runs, shares, users, days, goal, lift)
        right = [win[0] for win in wins if win and lift and win[1] == "b"]
        wrong = sum(map(bool, wins)) - len(right)
        case = f"{goal} | {':'.join(map(str, shares.values()))} | {users:,} | {days} | {lift:.0%} | {len(wins)}"
        day = f"{statistics.median(right):g}" if right else "–"
        print(f"| {case} | {len(right) / len(wins):.0%} | {wrong / len(wins):.1%} | {day} |", flush=True)


if __name__ == "__main__":
    main()
