// Problems, totals, inputs, and the records that were left out.

import { byId, foreign, html, message, meter, show, table, tag } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";

export function showProblems(problems, steps = [], overdue = false) {
  let [verdict, tone] = steps.length ? ["Waiting for events", ""] : ["All is well", "good"];
  if (overdue) [verdict, tone] = ["Checking…", ""];
  if (problems.length) [verdict, tone] = [plural(problems.length, "problem"), "warning"];
  byId("verdict").className = `tag ${tone}`;
  show(byId("verdict"), verdict);
  show(byId("problems"), problems.map((problem) => html("li", {}, message(problem))));
  show(byId("steps"), steps.map((step) => html("li", {}, message(step))));
  byId("start").hidden = !steps.length;
  document.title = problems.length ? `${verdict} · streamrec` : "streamrec";
}

export function showStatus(status) {
  show(byId("services"), `${plural(status.workers.length, "worker")} · ${status.scheduler ? "scheduler running" : "no scheduler"}`);
  show(byId("figures"), figures(status));
  show(byId("refreshing"), refreshing(status));
  show(byId("inputs"), inputs(status.inputs));
  const types = Object.keys(status.dropped_types).length > 0 && tally("Type without a weight", status.dropped_types);
  show(byId("dropped"), tally("Cause", status.dropped, "None."), types);
  show(byId("causes"), tally("Cause", status.dead_letter_causes, "None."));
}

export function showDeadLetters(letters) {
  const columns = [
    ["When", "time", (letter) => moment(letter.at)],
    ["Topic", "words", (letter) => foreign(letter.topic)],
    ["Partition", "number", (letter) => letter.partition],
    ["Offset", "number", (letter) => letter.offset],
    ["Cause", "words", (letter) => foreign(letter.reason)],
  ];
  show(byId("dead-letters"), table(columns, letters));
  byId("recent").hidden = !letters.length;
}

function figures(status) {
  const dropped = Object.values(status.dropped).reduce((sum, number) => sum + number, 0);
  const model = status.model_version;
  return [
    ["Events", count(status.events), "in the log"],
    ["Users", count(status.users), status.bots ? `${plural(status.bots, "bot")} among them` : ""],
    ["Items", count(status.items), ""],
    ["Lag", count(status.lag), status.lag === null ? "unknown" : "records unread"],
    ["Model", model ?? "–", model ? `${duration(status.model_age_seconds)} old${status.pinned ? ", pinned" : ""}` : "none yet"],
    ["Trend", duration(status.trend_age_seconds && Math.round(status.trend_age_seconds)), status.trend_age_seconds === null ? "none yet" : "since it changed"],
    ["Dropped", count(dropped), ""],
    ["Dead letters", count(status.dead_letters), ""],
  ].map(([name, value, note]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, html("span", { class: "figure" }, value), html("small", {}, note))),
  );
}

function refreshing({ users, stale_lists: stale, stale_lists_estimated: estimated }) {
  let text = estimated ? "every list in a sample is current" : "every list is current";
  if (stale) text = `${estimated ? "about " : ""}${count(users - stale)} of ${plural(users, "list")} are current`;
  return meter("Refresh", html("span", { class: "quiet" }, users ? text : "no lists yet"), users && 1 - stale / users);
}

function tally(heading, counts, whenEmpty) {
  const columns = [
    [heading, "words", ([name]) => foreign(name)],
    ["Records", "number", ([, number]) => count(number)],
  ];
  return table(columns, Object.entries(counts).sort((a, b) => b[1] - a[1]), whenEmpty);
}

function inputs(partitions) {
  const halted = (parts) => parts.filter((part) => part.halted).length;
  const lag = (parts) => (parts.some((part) => part.lag === null) ? null : parts.reduce((sum, part) => sum + part.lag, 0));
  const columns = [
    ["Topic", "words", ([topic, parts]) => [foreign(topic), " ", halted(parts) > 0 && tag(`${halted(parts)} halted`, "danger")]],
    ["Partitions", "number", ([, parts]) => parts.length],
    ["Lag", "number", ([, parts]) => count(lag(parts))],
  ];
  return table(columns, [...Map.groupBy(partitions, (part) => part.topic)], "No input topic was found.");
}
