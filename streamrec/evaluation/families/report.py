"""The results of `compare` as sentences, tables and plots."""

from streamrec.evaluation.families.comparison import TEST_SHARE, Comparison, Result, Standings
from streamrec.evaluation.html import Bar, Line, Page, Table
from streamrec.evaluation.report import ratio_sentence, too_few_users

_TITLES = {"ranking": "Ranking", "rating": "Predicting ratings"}


def overview(comparison: Comparison) -> str:
    """Describe the split of the log, and the rows that were left out."""
    left_out = ", ".join(f"{count:,} ({cause})" for cause, count in comparison.left_out.items())
    return (
        f"Fitted on the first {comparison.training_events:,} of {comparison.events:,} events ({comparison.users:,} "
        f"users, {comparison.items:,} items), and judged on the last {TEST_SHARE:.0%}."
        + (f" Rows left out: {left_out}." if left_out else "")
        + ("" if comparison.timed else " The file has no times, so its rows are taken to be in time order.")
    )


def table(standings: Standings, k: int) -> Table:
    """Tabulate each family's quality, cost and chosen settings, for lists of `k` items."""
    ranking = standings.task == "ranking"
    quality = [f"NDCG@{k}", "95% interval", f"Recall@{k}", "coverage"] if ranking else ["RMSE", "95% interval"]
    rows = []
    for result in standings.results:
        interval = None if None in result.interval else "{:.3f}–{:.3f}".format(*result.interval)
        figures = [f"{_main_metric(result):.4f}", interval]
        if ranking:
            figures += [f"{result.quality['recall']:.4f}", f"{result.quality['coverage']:.1%}"]
        costs = [f"{result.fit_seconds:.2f}", f"{result.score_seconds:.2f}", f"{result.size_bytes / 1e6:,.1f}"]
        settings = " ".join(f"{name}={value}" for name, value in result.settings.items())
        rows.append([result.name, *figures, *costs, settings])
    return Table(["family", *quality, "fit, s", "score, s", "size, MB", "settings"], rows, _TITLES[standings.task])


def notes(standings: Standings) -> list[str]:
    """Say who was judged, and which families were skipped."""
    sample = f", sampled from {standings.eligible:,}" if standings.judged < standings.eligible else ""
    users = f"{standings.judged_users:,} returning users"
    judged = f"the new likes of {users}" if standings.task == "ranking" else f"{standings.judged:,} ratings by {users}"
    lines = [f"Judged on {judged}{sample}."]
    if not standings.tuned:
        lines.append("Nothing was tuned: no returning user could be judged in the validation part.")
    return lines + [f"Skipped {name}: {reason}." for name, reason in standings.skipped.items()]


def conclusion(standings: Standings) -> str:
    """Say which family is best at a task and how iALS compares, as far as the paired intervals show."""
    return f"{_TITLES[standings.task]}. {_verdict(standings)}"


def page(comparison: Comparison, log_name: str) -> Page:
    """Build the HTML report."""
    report = Page(f"Model families on {log_name}")
    report.paragraph(overview(comparison))
    for standings in comparison.standings:
        report.table(table(standings, comparison.k))
        report.paragraph(" ".join(notes(standings)))
        _plot(report, standings, comparison.k)
    report.heading("Conclusion")
    for standings in comparison.standings:
        report.paragraph(conclusion(standings))
    return report


def _verdict(standings: Standings) -> str:
    if len(standings.results) < 2:
        return "Fewer than two families were fitted, so there is nothing to compare."
    if more := standings.more_users_needed:
        return too_few_users(more) if standings.task == "ranking" else too_few_users(more, "with ratings to predict")
    best, *others = standings.results
    if close := [result.name for result in others if not result.behind_best]:
        verdict = f"No clear winner: {best.name} scored best, but this log cannot tell it from {', '.join(close)}."
    else:
        verdict = f"{best.name} is best, clearly ahead of every other family tried."
    if best.over_ials and best.name != "ials":
        verdict += (
            f" {ratio_sentence(best.name, 'ials, which streamrec serves', best.over_ials)}"
            " Served lists also use recency, trend and followers: `streamrec backtest` measures those."
        )
    return verdict


def _plot(report: Page, standings: Standings, k: int) -> None:
    results, ranking = standings.results, standings.task == "ranking"
    quality = f"NDCG@{k}: higher is better" if ranking else "RMSE: lower is better"
    report.bar_plot(quality, [Bar(r.name, _main_metric(r), r.interval) for r in results])
    curves = []
    for result in (result for result in results if result.curve):
        ranks = [point.factors for point in result.curve]
        curves.append(Line(result.name, ranks, [point.held_out_error for point in result.curve]))
        if training := [point.training_error for point in result.curve if point.training_error is not None]:
            curves.append(Line(result.name, ranks, training, dashed=True, detail=", training"))
    report.line_plot("Held-out error against rank", curves, "factors", f"1 − NDCG@{k}" if ranking else "RMSE", True)
    report.bar_plot("Seconds to fit", [Bar(r.name, round(r.fit_seconds, 2)) for r in results])
    report.bar_plot("Size in MB", [Bar(r.name, round(r.size_bytes / 1e6, 2)) for r in results])


def _main_metric(result: Result) -> float:
    return result.quality["ndcg" if "ndcg" in result.quality else "rmse"]
