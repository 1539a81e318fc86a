// Versions and retrains, and the buttons that change them.

import { request } from "./api.js";
import { act, byId, confirmed, html, message, meter, show, table, tag } from "./dom.js";
import { count, moment, score } from "./format.js";

const TONES = { live: "quiet", refused: "warning", held: "warning", failed: "danger" };

export function showModels(models) {
  const active = models.find((model) => model.active);
  const button = ({ version }) =>
    html("button", { "data-version": version }, version < active?.version ? "Roll back…" : "Activate…");
  const columns = [
    ["Version", "", (model) => [html("b", {}, model.version), " ", state(model)]],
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
  show(byId("versions"), table(columns, models, "No model yet. A scheduler trains the first once there is enough data."));
  byId("unpin").hidden = !active?.pinned;
}

/** `jobs` are newest first. */
export function showRetrains(jobs) {
  const job = jobs.find(({ status }) => status === "running") ?? jobs.find(({ status }) => status === "queued") ?? jobs[0];
  let [text, fraction] = ["none so far", 0];
  if (job?.status === "queued") text = "waiting for the scheduler";
  if (job?.status === "running") [text, fraction] = [job.message, job.fraction];
  if (job?.finished_at) {
    text = `${job.status === "live" ? "" : `${job.status} `}${moment(job.finished_at)}: ${job.message}`;
    fraction = 1;
  }
  show(byId("retraining"), meter("Retrain", html("span", { class: TONES[job?.status] ?? "quiet" }, message(text)), fraction));
}

export function wireModels(changed) {
  const post = async (button, path) => {
    await act(button, byId("model-notice"), () => request("POST", path).then(() => ""));
    changed();
  };
  byId("retrain").addEventListener("click", ({ target }) => post(target, "retrains"));
  byId("unpin").addEventListener("click", ({ target }) => post(target, "unpin"));
  byId("versions").addEventListener("click", async ({ target }) => {
    const { version } = target.dataset;
    const effect = "Workers republish every list from it. It stays pinned, whatever is trained later, until you unpin it.";
    if (version && (await confirmed(`Switch to model ${version}?`, effect, "Switch"))) {
      post(target, `rollback?version=${version}`);
    }
  });
}

function state({ active, pinned, outcome }) {
  if (active) return pinned ? tag("pinned", "warning") : tag("active", "good");
  return outcome !== "live" && tag(outcome);
}
