// One user: their history, their list with its reasons, and erasing them.

import { request, userPath } from "./api.js";
import { act, byId, confirmed, foreign, html, show, table, tag } from "./dom.js";
import { brief, moment, percent, plural, score } from "./format.js";

const SIGNALS = { fold_in: "fold-in", fast: "fast trend", slow: "slow trend", new: "new item" };

const name = (item) => foreign(item.title || item.item_id);
const described = (item) => [name(item), Boolean(item.title) && html("small", {}, foreign(item.item_id))];

const HISTORY = [
  ["Item", "words", described],
  ["Strength", "number", ({ strength }) => (strength > 0 ? brief(strength) : tag(strength ? "disliked" : "skipped"))],
  ["Last seen", "time", (item) => moment(item.last_seen)],
];
const LIST = [
  ["#", "number quiet", (_, place) => place + 1],
  ["Item", "words", described],
  ["Score", "number", (item) => score(item.score)],
  ["Why", "words", reasons],
];

function reasons({ reasons: { shares, because } }) {
  const signals = Object.entries(shares)
    .filter(([, share]) => Math.abs(share) >= 0.005)
    .sort((a, b) => b[1] - a[1])
    .map(([signal, share]) => `${SIGNALS[signal] ?? signal} ${percent(share)}`);
  const causes = because.filter((cause) => cause.contribution > 0).slice(0, 2);
  const named = causes.map((cause, place) => [place ? ", " : "after ", name(cause)]);
  return [html("div", {}, named), html("small", {}, signals.join(" · "))];
}

export function wireUser(changed) {
  const [form, erase, notice] = [byId("lookup"), byId("erase"), byId("user-notice")];
  let shown; // Erase acts on this user, whatever has been typed since.

  const reveal = (id) => {
    shown = id;
    erase.hidden = byId("user-details").hidden = id === undefined;
  };

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const id = byId("user-id").value;
    act(form.querySelector("button"), notice, async () => {
      reveal(undefined);
      const [list, history] = await Promise.all([
        request("GET", userPath(id, "/recommendations", { explain: true })),
        request("GET", userPath(id, "/history", { limit: 100 })),
      ]);
      show(byId("history"), table(HISTORY, history.items, "This user has no history."));
      show(byId("list"), table(LIST, list.items, "There is nothing to recommend yet."));
      reveal(id);
      const model = list.model_version ? `model ${list.model_version}` : "no model";
      return [foreign(id), ` · ${plural(list.event_count, "event")} · ${list.source} list · ${model}`];
    });
  });

  erase.addEventListener("click", async () => {
    const id = shown;
    const effect = "Their events, vector and list are removed for good. No replay or import brings them back.";
    if (!(await confirmed(["Erase ", foreign(id), "?"], effect, "Erase"))) return;
    act(erase, notice, async () => {
      const erased = await request("DELETE", userPath(id));
      reveal(undefined);
      show(byId("history"));
      show(byId("list"));
      changed();
      return ["Erased ", foreign(id), ` and their ${plural(erased.events_erased, "event")}.`];
    });
  });
}
