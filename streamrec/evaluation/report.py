"""A backtest's scorecard as tables and sentences, for the terminal and for an HTML page."""

from typing import Any

from streamrec.evaluation.baselines import PLAIN
from streamrec.evaluation.exposure import NEW_PART, RARE_BELOW
from streamrec.evaluation.html import Bar, Line, Page, Table
from streamrec.evaluation.retrains import OURS
from streamrec.evaluation.scorecard import BATCH, LEAST_USERS, side
from streamrec.settings.slots import DEFAULT_SLOT

Scorecard = dict[str, Any]

_UNITS = {1: "s", 60: "min", 3_600: "h", 86_400: "d"}
_UNJUDGED = {
    "no_list": "had no list to judge, being a user's first",
    "not_a_new_like": "were repeats, skips or dislikes",
    "not_sampled": "fell outside the seeded sample",
    "from_bots": "came from bots",
}
_NOT_WANTED = {
    False: _UNJUDGED["not_a_new_like"],
    True: "were skips or dislikes",
    "only": "were no repeats, or no likes",
}


def overview(card: Scorecard) -> list[str]:
    """Describe which events were judged, and how often models and lists were refreshed."""
    plan, events = card["plan"], card["events"]
    meanings = _UNJUDGED | {"not_a_new_like": _NOT_WANTED[card["allow_repeats"]]}
    in_slot = "" if card["slot"] == DEFAULT_SLOT else f" in the slot {card['slot']}"
    others = "; ".join(
        f"{events[cause]:,} {meaning}" for cause, meaning in meanings.items() if events[cause] or cause == "no_list"
    )
    return [
        f"Judged {events['judged']:,} events of {card['users']:,} users from {plan['start']} on, "
        f"each against the last list{in_slot} published strictly before it.",
        f"Of the other events from then on, {others}.",
        f"Models were retrained every {duration(plan['retrain_seconds'])} and the trend was published every "
        f"{duration(plan['trend_seconds'])}. {card['republished']:,} lists fell due for republishing, "
        "for streamrec and each baseline alike.",
    ]


def conclusion(card: Scorecard) -> str:
    """Say whether streamrec leads the best baseline and plain fold-in, or that there are too few users to tell."""
    if card["more_users_needed"]:
        return too_few_users(card["more_users_needed"])
    if card["over_best_baseline"] is None:
        return "No baseline's list held a judged event, so there is no ratio to give."
    best = card["best_baseline"]
    sentences = [ratio_sentence(OURS, f"the best baseline, {best}", card["over_best_baseline"])]
    if card["over_plain_fold_in"] and best != PLAIN:
        sentences.append(ratio_sentence(OURS, PLAIN, card["over_plain_fold_in"]))
    return " ".join([*sentences, "Brackets hold 95% intervals, bootstrapped by user."])


def too_few_users(more: int, who: str = "whose list held an item that they went on to like") -> str:
    """Say that a verdict needs `more` users of the kind that `who` describes."""
    return (
        f"Too few users for a verdict: it takes {LEAST_USERS} {who}, and this log has {LEAST_USERS - more}. "
        f"Use a longer log, with at least {more} more."
    )


def ratio_sentence(method: str, rival: str, ratio: dict[str, Any]) -> str:
    """State one method's NDCG as a multiple of another's, and only as firmly as the interval allows."""
    reading = {1: "a clear lead", 0: "too close to call", -1: "clearly behind"}[side(ratio)]
    if ratio["low"] is None:
        reading = "too few users had a hit in either list to tell"
    # A bound that decides the reading must not be rounded to 1.
    style = ".4f" if side(ratio) and 1 in (round(ratio["low"], 2), round(ratio["high"], 2)) else ".2f"
    return f"{method} has {_with_interval(ratio, style)} times the NDCG of {rival}: {reading}."


def methods(card: Scorecard) -> Table:
    """Tabulate each method's NDCG, hit rate and coverage, and the shares of its items that are new and rare."""
    rows = [
        [
            name,
            _with_interval(scores["ndcg"]),
            _with_interval(scores["hit_rate"]),
            _with_interval(scores["coverage"], ".3f"),
            _percent(scores["new_share"]),
            _percent(scores["rare_share"]),
        ]
        for name, scores in card["methods"].items()
    ]
    columns = ["lists", f"NDCG@{card['k']}", "hit rate", "coverage", "new", "rare"]
    return Table(columns, rows, "streamrec and the baselines")


def new_and_rare(card: Scorecard) -> str:
    """Define the two shares, and give those of the judged events to compare with."""
    new, rare = (_percent(card["judged_items"][name]) for name in ("new_share", "rare_share"))
    return (
        f"When a list is made, an item is new if only the latest {NEW_PART:.0%} of the events so far name it, and rare "
        f"if fewer than {RARE_BELOW} users have liked it. Of the judged events' items, {new} were new and {rare} rare."
    )


def intervals(card: Scorecard) -> Table:
    """Tabulate NDCG for each retrain interval, streamed and as a batch job."""
    rows = [
        [_retrain_interval(row), _with_interval(row["streamed"]), _with_interval(row["batch"])]
        for row in card["intervals"]
    ]
    return Table(["retrain", OURS, BATCH], rows, f"NDCG@{card['k']} by retrain interval")


def together(card: Scorecard) -> list[Table]:
    """Tabulate what `together` and plain co-occurrence find of later baskets, if the log has any."""
    if not (judged := card["together"]):
        return []
    rows = [
        [name, *(_with_interval(e, ".3f") for e in figures.values())] for name, figures in judged["methods"].items()
    ]
    title = f"Given one item of each of {judged['baskets']:,} baskets, the others that its list holds"
    return [Table(["lists", "found", "beyond best sellers", "best sellers' share"], rows, title)]


def page(card: Scorecard, log_name: str) -> Page:
    """Build the HTML report."""
    report, metric = Page(f"Backtest of {log_name}"), f"NDCG@{card['k']}"
    scored = card["methods"].items()

    report.paragraph(conclusion(card))
    report.paragraph(" ".join(overview(card)))
    report.table(methods(card))
    report.paragraph(new_and_rare(card))
    report.paragraph(f"“{BATCH}” is streamrec's ranking run as a batch job. It is for reference, and not a baseline.")
    report.bar_plot(metric, [_bar(name, scores["ndcg"]) for name, scores in scored])
    lines = [
        Line(name, card["period_hours"], scores["ndcg_by_period"], dashed=name == BATCH) for name, scores in scored
    ]
    report.line_plot(f"{metric} over time", lines, "hours since the start", metric)

    by_gap = [[name, scores["ndcg_present"], scores["ndcg_away"]] for name, scores in scored]
    title = f"{metric} by the time since the user's last event"
    report.table(Table(["lists", "within 30 minutes", "later"], by_gap, title))

    report.table(intervals(card))
    bars = [
        _bar(name, row[kind], f", {_retrain_interval(row)}")
        for kind, name in {"streamed": OURS, "batch": BATCH}.items()
        for row in card["intervals"]
    ]
    report.bar_plot(f"{metric} by retrain interval", bars)
    for table in *together(card), _retrains(card):
        report.table(table)
    return report


def duration(seconds: float) -> str:
    """Format seconds in the largest unit that fits, such as "1.5 h"."""
    size = max((size for size in _UNITS if size <= seconds), default=1)
    return f"{round(seconds / size, 2):,g} {_UNITS[size]}"


def _retrains(card: Scorecard) -> Table:
    rows = [
        [
            retrain["time"],
            (ours := retrain["settings"])["alpha"],
            ours["regularization"],
            f"{ours['recency_half_life']:g}, {ours['recency_floor']:g}",
            f"{duration(ours['trend_half_life_seconds'])}, {duration(ours['slow_half_life_seconds'])}",
            f"refused: {retrain['refusal']}" if retrain["refusal"] else retrain["reason"],
        ]
        for retrain in card["retrains"]
    ]
    return Table(["time", "α", "λ", "recency, floor", "half-lives", "outcome"], rows, "What each retrain chose")


def _retrain_interval(row: dict[str, Any]) -> str:
    return "never" if row["seconds"] is None else f"every {duration(row['seconds'])}"


def _with_interval(estimate: dict[str, Any] | None, style: str = ".4f") -> str | None:
    if estimate is None:
        return None
    bounds = "" if estimate["low"] is None else f" [{estimate['low']:{style}}, {estimate['high']:{style}}]"
    return f"{estimate['value']:{style}}{bounds}"


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _bar(method: str, estimate: dict[str, Any], detail: str = "") -> Bar:
    return Bar(method, estimate["value"], (estimate["low"], estimate["high"]), detail)
