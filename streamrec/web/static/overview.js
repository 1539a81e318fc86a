// Problems, totals, inputs and dead letters.

import { byId, foreign, html, message, meter, show, table, tag } from "./dom.js";
import { count, duration, moment, plural } from "./format.js";

export function showProblems(problems) {
  const verdict = problems.length ? plural(problems.length, "problem") : "All is well";
  byId("verdict").className = `tag ${problems.length ? "warning" : "good"}`;
  show(byId("verdict"), verdict);
  show(byId("problems"), problems.map((problem) => html("li", {}, message(problem))));
  document.title = problems.length ? `${verdict} · streamrec` : "streamrec";
}

export function showStatus(status) {
  show(byId("services"), `${plural(status.workers.length, "worker")} · ${status.scheduler ? "scheduler running" : "no scheduler"}`);
  show(byId("figures"), figures(status));
  show(byId("refreshing"), refreshing(status));
  show(byId("inputs"), inputs(status.inputs));
}

export function showDeadLetters(letters) {
  const columns = [
    ["When", "time", (letter) => moment(letter.at)],
    ["Topic", "words", (letter) => foreign(letter.topic)],
    ["Partition", "number", (letter) => letter.partition],
    ["Offset", "number", (letter) => letter.offset],
    ["Reason", "words", (letter) => foreign(letter.reason)],
  ];
  show(byId("dead-letters"), table(columns, letters, "None. Every record could be read."));
}

function figures(status) {
  const dropped = Object.entries(status.dropped).sort((a, b) => b[1] - a[1]);
  const model = status.model_version;
  return [
    ["Events", count(status.events), "in the log"],
    ["Users", count(status.users), status.bots ? `${plural(status.bots, "bot")} among them` : ""],
    ["Items", count(status.items), ""],
    ["Model", model ?? "–", model ? `${duration(status.model_age_seconds)} old${status.pinned ? ", pinned" : ""}` : "none yet"],
    ["Trend", duration(status.trend_age_seconds && Math.round(status.trend_age_seconds)), "since it changed"],
    [
      "Dropped",
      count(dropped.reduce((sum, [, number]) => sum + number, 0)),
      foreign(dropped.slice(0, 3).map(([cause, number]) => `${cause}: ${count(number)}`).join("\n")),
    ],
    ["Dead letters", count(status.dead_letters), ""],
  ].map(([name, value, note]) =>
    html("div", {}, html("dt", {}, name), html("dd", {}, html("span", { class: "figure" }, value), html("small", {}, note))),
  );
}

function refreshing({ users, stale_lists: stale }) {
  const text = stale ? `${count(users - stale)} of ${plural(users, "list")} are current` : "every list is current";
  return meter("Refresh", html("span", { class: "quiet" }, text), users ? 1 - stale / users : 1);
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
