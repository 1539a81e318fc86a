// One user: their history, their list with its reasons, and erasing them.

import { pathOf, request } from "./api.js";
import { act, byId, confirmed, foreign, html, report, setHidden, show, table, tag } from "./dom.js";
import { brief, count, moment, percent, plural } from "./format.js";
import { itemColumn, itemName, ranking } from "./lists.js";

const SIGNALS = { fold_in: "fold-in", fast: "fast trend", slow: "slow trend", new: "new item", age: "item age" };
const HISTORY_ITEMS = 100;

let shown; // Erase acts on this user, whatever has been typed since.
let eventsShown = 0;
let readings = 0;

export const shownUser = () => shown;

const HISTORY = [
  itemColumn("history"),
  ["Events", "types", (item) => [count(item.events), html("small", {}, foreign(item.types.join(", ")))]],
  ["Opinion", "", opinion],
  ["Last seen", "time", (item) => moment(item.last_seen)],
];
const LIST = [...ranking("list"), ["Why", "words", reasons]];

/** A dislike that follows greater likes leaves the strength above 0. */
function opinion({ disliked, strength, last_liked: liked, last_disliked: lastDisliked }) {
  const verdict = disliked ? tag("disliked", "warning") : strength > 0 ? "liked" : tag("neutral");
  const times = [["like", liked], ["dislike", lastDisliked]].filter(([, time]) => time && lastDisliked);
  const details = [`strength ${brief(strength)}`, ...times.map(([kind, time]) => `last ${kind} ${moment(time)}`)];
  return [verdict, details.map((detail) => html("small", {}, detail))];
}

function reasons({ reasons: { shares, because } }) {
  const signals = Object.entries(shares)
    .filter(([, share]) => Math.abs(share) >= 0.005)
    .sort((a, b) => b[1] - a[1])
    .map(([signal, share]) => `${SIGNALS[signal] ?? signal} ${percent(share)}`);
  const causes = because.filter((cause) => cause.contribution > 0).slice(0, 2);
  const named = causes.map((cause, place) => [place ? ", " : "after ", itemName(cause)]);
  return [html("div", {}, named), html("small", {}, signals.join(" · "))];
}

/** Bring the panel up to date. Only the latest reading is shown, whichever answers last. */
export async function showUser() {
  const [id, reading] = [shown, ++readings];
  if (id === undefined) return;
  const [list, history] = await Promise.all([
    request("GET", pathOf("users", id, "/recommendations", { explain: true, slot: byId("slot").value })),
    request("GET", pathOf("users", id, "/history", { limit: HISTORY_ITEMS })),
  ]);
  if (reading !== readings) return;
  const model = list.model_version ? `model ${list.model_version}` : "no model";
  const events = list.event_count ? plural(list.event_count, "event") : "no such user";
  show(byId("user-summary"), foreign(id), ` · ${events} · ${list.source} list · ${model}`, list.variant && ` · ${list.variant} in ${list.experiment}`);
  const extent = history.items.length < HISTORY_ITEMS ? "newest first" : `latest ${HISTORY_ITEMS} items`;
  show(byId("history-title"), `History, ${extent}`);
  show(byId("list-title"), list.slot === "default" ? "List" : `List in ${list.slot}`, ", ranked now");
  show(byId("history"), table(HISTORY, history.items, "This user has no history."));
  show(byId("list"), table(LIST, list.items, "There is nothing to recommend yet."));
  byId("erase").hidden = byId("user-details").hidden = false;
  if (list.event_count > eventsShown) show(byId("user-notice")); // they are back, whatever was said of an erasure
  eventsShown = list.event_count;
}

function choose(id) {
  shown = id;
  readings++;
  for (const part of ["user-summary", "history", "list"]) show(byId(part));
  for (const part of ["erase", "user-details"]) setHidden(byId(part), true, byId("user-id"));
}

/** `chosen` is called once another user is on show, and `erased` once one is gone. */
export function wireUser(chosen, erased) {
  const [form, erase, notice] = [byId("lookup"), byId("erase"), byId("user-notice")];

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const id = byId("user-id").value;
    choose(id);
    report(notice, () =>
      showUser().catch((error) => {
        if (shown !== id) return;
        choose(undefined); // asking again for a bad id would only fail again
        throw error;
      }),
    ).then(chosen);
  });

  erase.addEventListener("click", async () => {
    const id = shown;
    const effect = "Their events, history and list are removed for good. No replay or import brings them back.";
    if (!(await confirmed(["Erase ", foreign(id), "?"], effect, "Erase"))) return;
    act(erase, notice, async () => {
      const { existed, events_erased: events } = await request("DELETE", pathOf("users", id));
      erased();
      await showUser().catch(() => choose(undefined));
      if (!existed) return ["There was no user ", foreign(id), "."];
      return ["Erased ", foreign(id), ` and their ${plural(events, "event")}.`];
    });
  });
}
