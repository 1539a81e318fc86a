// Each part of the page follows its own route, so one that fails or is slow leaves the others current.

import { poll, request } from "./api.js";
import { byId } from "./dom.js";
import { brief, duration } from "./format.js";
import { showModels, showRetrains, wireModels } from "./models.js";
import { showDeadLetters, showProblems, showStatus } from "./overview.js";
import { Plot } from "./plot.js";
import { wireUser } from "./user.js";

const failures = new Map();
let problems = null; // unknown until the first status

/** While `work` fails, its cause is listed as a problem, and the parts that it fills are dimmed. */
function follow(seconds, parts, work) {
  return poll(seconds, async () => {
    try {
      await work();
      failures.delete(work);
    } catch (error) {
      failures.set(work, error.message);
    }
    for (const part of parts) byId(part).classList.toggle("outdated", failures.has(work));
    if (problems || failures.size) showProblems([...new Set([...failures.values(), ...(problems ?? [])])]);
  });
}

const plots = [
  new Plot(byId("throughput"), "Throughput", { events_per_second: "events/s", lists_per_second: "lists/s" }, brief, 2),
  new Plot(byId("lag"), "Lag", { lag: "records unread" }, brief, 10),
  new Plot(byId("delay"), "Event-to-list delay", { delay_seconds: "at worst" }, duration, 0.01),
];

const refreshPlots = follow(5, ["plots"], async () => {
  const minutes = byId("span").value;
  const samples = await request("GET", `activity?minutes=${minutes}`);
  for (const plot of plots) plot.update(samples, minutes);
});

const refreshStatus = follow(2, ["services", "figures", "refreshing", "inputs"], async () => {
  const status = await request("GET", "status");
  problems = status.problems;
  showStatus(status);
});

const refreshModels = follow(1, ["versions", "retraining"], async () => {
  showRetrains(await request("GET", "retrains?limit=5"));
  showModels(await request("GET", "models"));
});

follow(5, ["dead-letters"], async () => showDeadLetters(await request("GET", "dead-letters")));

byId("span").addEventListener("change", refreshPlots);
wireUser(refreshStatus);
wireModels(() => {
  refreshModels();
  refreshStatus();
});
