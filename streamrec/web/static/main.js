// Each part of the page follows its own route, so one that fails or is slow leaves the others current.

import { poll, request } from "./api.js";
import { byId, clearFailures } from "./dom.js";
import { brief, duration } from "./format.js";
import { showItem, wireItem } from "./item.js";
import { rewind, showSlots, wireArrowKeys } from "./lists.js";
import { showModels, showRetrains, wireModels } from "./models.js";
import { showDeadLetters, showProblems, showStatus } from "./overview.js";
import { Plot } from "./plot.js";
import { showReport } from "./report.js";
import { showUser, wireUser } from "./user.js";

const PATIENCE_MS = 3000;

const failures = new Map();
const refreshers = new Map();
let status = null; // while it is unknown
let overdue = false; // the next status is slow to come, as when Kafka has just gone

/** While `work` fails, its cause is listed as a problem, and the parts that it fills are dimmed. */
function follow(seconds, parts, work) {
  const refresh = poll(seconds, async () => {
    try {
      await work();
      if (failures.delete(work)) recover();
    } catch (error) {
      failures.set(work, error.message);
    }
    for (const part of parts) byId(part).classList.toggle("outdated", failures.has(work));
    showVerdict();
  });
  refreshers.set(work, refresh);
  return refresh;
}

function showVerdict() {
  // When the status fails, the others fail for the same cause, and its problems may no longer be true.
  if (failures.has(readStatus)) showProblems([failures.get(readStatus)]);
  else if (status) showProblems([...new Set([...failures.values(), ...status.problems])], status.next_steps, overdue);
}

/** One part works again, so the other failures may be over too: drop them, and find out. */
function recover() {
  clearFailures();
  for (const work of [...failures.keys()]) {
    if (work !== readStatus) failures.delete(work);
    refreshers.get(work)();
  }
}

async function readStatus() {
  const timer = setTimeout(() => {
    overdue = true;
    showVerdict();
  }, PATIENCE_MS);
  try {
    status = await request("GET", "status");
  } finally {
    clearTimeout(timer);
    overdue = false;
  }
  showStatus(status);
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

const refreshStatus = follow(2, ["services", "figures", "refreshing", "inputs", "dropped", "causes"], readStatus);

const refreshModels = follow(1, ["versions", "retraining"], async () => {
  showRetrains(await request("GET", "retrains?limit=5"));
  showModels(await request("GET", "models"));
});

follow(5, ["dead-letters"], async () => showDeadLetters(await request("GET", "dead-letters")));

const refreshReport = follow(10, ["verdicts", "outcomes", "daily"], showReport);

const refreshUser = follow(2, ["user-summary", "user-details"], showUser);

const refreshItem = follow(2, ["item-summary", "item-details"], showItem);

follow(30, ["slot-choice"], showSlots);

wireUser(refreshItem, refreshStatus);
wireItem();
wireArrowKeys();
byId("slot").addEventListener("change", () => {
  rewind("list", "similar", "together");
  refreshUser();
  refreshItem();
});
wireModels(() => Promise.all([refreshModels(), refreshStatus(), refreshUser(), refreshItem()]));
byId("span").addEventListener("change", refreshPlots);
for (const choice of ["period", "plotted"]) byId(choice).addEventListener("change", refreshReport);
