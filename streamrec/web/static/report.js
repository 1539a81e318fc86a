// What the lists earn: verdicts, a row for each slot and variant, and one slot's figures by day.

import { request } from "./api.js";
import { byId, foreign, html, show, table, tag } from "./dom.js";
import { brief, count, rate } from "./format.js";
import { Plot } from "./plot.js";

const STATES = { won: ["Winner", "good"], waiting: ["Waiting"], tied: ["Tie"], mismatch: ["Bad split", "warning"] };

// Each with its format, and a day's part and whole.
const PLOTS = [
  ["Hit rate", rate, (day, row) => [day.hits, row.hit_rate && day.positive]],
  ["Click rate", rate, (day) => [day.clicks, day.impressions]],
  ["Positive events per user", brief, (day) => [day.positive, day.users]],
  ["Revenue per user", brief, (day, row, rows) => [day.revenue, rows.some((each) => each.revenue) && day.users]],
].map(([title, format, ratio]) => {
  const node = html("div", { hidden: "" });
  byId("daily").append(node);
  return { node, ratio, plot: new Plot(node, title, {}, format, 0.01) };
});

/** A total, above its rate or its mean with the interval. */
function figure(total, estimate, format, suffix = "") {
  const bounds = estimate?.low === null ? "" : ` (${format(estimate?.low)}–${format(estimate?.high)})`;
  return [count(Math.round(total)), estimate && html("small", {}, format(estimate.value), suffix, bounds)];
}

const mean = (name) => (row) => figure(row[name], row.per_user[name], brief, " each");

const COLUMNS = [
  ["Slot", "words", (row) => [foreign(row.slot), row.experiment && html("small", {}, row.experiment, row.ended && ", ended")]],
  ["Variant", "words", (row) => foreign(row.variant ?? "–")],
  ["Users", "number", (row) => count(row.users)],
  ["Events", "number", mean("events")],
  ["Hits", "number", (row) => (row.hit_rate ? figure(row.hits, row.hit_rate, rate) : "–")],
  ["Impressions", "number", mean("impressions"), "impressions"],
  ["Clicks", "number", (row) => figure(row.clicks, row.click_rate, rate), "impressions"],
  ["Revenue", "number", mean("revenue"), "revenue"],
];

export async function showReport() {
  const days = byId("period").value;
  const report = await request("GET", days ? `report?days=${days}` : "report");
  const verdicts = report.verdicts.map(({ experiment, state, reason }) => [tag(...STATES[state]), html("b", {}, experiment), reason]);
  show(byId("verdicts"), [...verdicts, ...report.notes].map((line) => html("li", {}, line)));

  const rows = [...report.rows, ...report.ended.map((row) => ({ ...row, ended: true }))];
  const columns = COLUMNS.filter(([, , , needs]) => !needs || rows.some((row) => row[needs]));
  show(byId("outcomes"), table(columns, rows, "Nothing has been counted in this period. Events show within a minute."));

  const [choice, slots] = [byId("plotted"), [...new Set(report.rows.map((row) => row.slot))]];
  const slot = slots.includes(choice.value) ? choice.value : slots[0];
  show(choice, slots.map((name) => html("option", { value: name }, name)));
  choice.value = slot;
  byId("plotted-choice").hidden = slots.length < 2;
  showDays(report.rows.filter((row) => row.slot === slot), report.today);
}

function showDays(rows, today) {
  for (const { node, ratio, plot } of PLOTS) {
    const [samples, series] = [new Map(), {}];
    rows.forEach((row, number) => {
      for (const day of row.daily) {
        const [part, whole] = ratio(day, row, rows);
        if (!whole) continue;
        samples.set(day.day, { ...samples.get(day.day), at: day.day, [number]: part / whole });
        series[number] = row.variant ?? (rows.length > 1 ? "no experiment" : "");
      }
    });
    node.hidden = !samples.size;
    if (samples.size) plot.updateDays(series, [...samples.keys()].sort().map((day) => samples.get(day)), today);
  }
}
