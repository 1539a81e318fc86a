// Versions and retrains, and the buttons that change them.

import { request } from "./api.js";
import { act, byId, clearFailures, confirmed, html, message, meter, setHidden, show, table, tag } from "./dom.js";
import { count, moment, score } from "./format.js";

const TONES = { refused: "warning", failed: "danger" };

let lastState;

export function showModels(models) {
  const active = models.find((model) => model.active);
  const button = ({ version }) =>
    html("button", { id: `switch-${version}`, "data-version": version }, version < active?.version ? "Roll back…" : "Activate…");
  const columns = [
    ["Version", "", (model) => [html("b", {}, model.version), " ", label(model)]],
    ["Trained", "time", (model) => moment(model.created_at)],
    ["Events", "number", (model) => count(model.events)],
    ["NDCG", "number", (model) => score(model.report.scores.candidate)],
    ["Previous settings", "number quiet", (model) => score(model.report.scores.previous)],
    ["Trending alone", "number quiet", (model) => score(model.report.scores.trending)],
    ["Index recall", "number", (model) => score(model.report.index.recall)],
    ["Search", "quiet", (model) => model.report.index.serves],
    ["Why", "words quiet", (model) => message(model.reason ?? model.report.reason)],
    ["", "number", (model) => !model.active && button(model)],
  ];
  const state = `${active?.version} ${active?.pinned}`;
  if (state !== lastState) clearFailures();
  lastState = state;
  show(byId("versions"), table(columns, models, "No model yet. A scheduler trains the first once there is enough data."));
  setHidden(byId("unpin"), !active?.pinned, byId("retrain"));
}

/** `jobs` are newest first. */
export function showRetrains(jobs) {
  const job = jobs.find(({ status }) => status === "running") ?? jobs.find(({ status }) => status === "queued") ?? jobs[0];
  let [text, fraction] = ["none so far", 0];
  if (job?.status === "queued") text = "waiting for the scheduler";
  if (job?.status === "running") [text, fraction] = [job.message, job.fraction];
  if (job?.finished_at) {
    text = `${TONES[job.status] ? job.status : "ended"} ${moment(job.finished_at)}: ${job.message}`;
    fraction = 1;
  }
  byId("retrain").ariaDisabled = Boolean(job && !job.finished_at);
  show(byId("retraining"), meter("Retrain", html("span", { class: TONES[job?.status] ?? "quiet" }, message(text)), fraction));
}

export function wireModels(changed) {
  const post = (button, path, answered = () => {}) =>
    act(button, byId("model-notice"), async () => {
      answered(await request("POST", path));
      changed();
    });
  byId("retrain").addEventListener("click", ({ target, detail: clicks }) => {
    if (clicks < 2) post(target, "retrains", (job) => showRetrains([job]));
  });
  byId("unpin").addEventListener("click", ({ target }) => post(target, "unpin"));
  byId("versions").addEventListener("click", async ({ target }) => {
    const { version } = target.dataset;
    const effect = "Workers republish every list from it. It stays pinned, whatever is trained later, until you unpin it.";
    if (version && (await confirmed(`Switch to model ${version}?`, effect, "Switch"))) {
      post(target, `rollback?version=${version}`);
    }
  });
}

function label({ active, pinned, outcome }) {
  if (active) return pinned ? tag("pinned", "warning") : tag("active", "good");
  return outcome !== "live" && tag(outcome);
}
