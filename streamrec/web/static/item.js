// One item: what the catalogue says of it, its neighbours, and where it stands in the list of the user on show.

import { pathOf, request } from "./api.js";
import { byId, foreign, html, report, setHidden, show, table, tag } from "./dom.js";
import { moment } from "./format.js";
import { itemLink, ranking, rewind } from "./lists.js";
import { shownUser } from "./user.js";

let shown;
let readings = 0;

function state({ available, available_from: from, available_until: until }) {
  if (!available) return tag("withdrawn", "warning");
  if (until && new Date(until) <= new Date()) return tag("window closed", "warning");
  return from && new Date(from) > new Date() ? tag("window not yet open", "warning") : tag("available", "good");
}

function facts({ available_from: from, available_until: until, attributes }) {
  const window = [from && `from ${moment(from)}`, until && `until ${moment(until)}`].filter(Boolean).join(" ");
  const named = Object.entries(attributes).map(([name, value]) => [name, [value].flat().join(", ")]);
  return [["Window", window || "always open"], ...named.sort()].map(([name, value]) =>
    html("div", {}, html("dt", {}, foreign(name)), html("dd", {}, foreign(value))),
  );
}

function placement(found) {
  if (!found) return html("p", { class: "quiet" }, "Look up a user to see which rule keeps this item out of their list.");
  const list = [" the ", foreign(found.slot), " list of ", foreign(found.user_id)];
  if (found.position) return html("p", {}, html("b", {}, `Number ${found.position}`), " in", list);
  const obstacles = found.kept_out_by.map(({ rule, message, filled_by: fillers }, row) => {
    const links = fillers.map((item, at) => [at ? ", " : ": ", itemLink(`cap${row}`, item, 0)]);
    return html("li", {}, html("code", {}, rule), " ", foreign(message), links);
  });
  return [html("p", {}, html("b", {}, "Not in"), list), html("ul", {}, obstacles)];
}

/** Bring the panel up to date. Only the latest reading is shown, whichever answers last. */
export async function showItem() {
  const [id, user, slot, reading] = [shown, shownUser(), byId("slot").value, ++readings];
  if (id === undefined) return;
  const [item, similar, together, found] = await Promise.all([
    request("GET", pathOf("items", id)),
    request("GET", pathOf("items", id, "/similar", { slot })),
    request("GET", pathOf("items", id, "/together", { slot })),
    user !== undefined && request("GET", pathOf("users", user, "/why", { item: id, slot })),
  ]);
  if (reading !== readings) return;
  show(byId("item-summary"), Boolean(item.title) && [html("b", {}, foreign(item.title)), " · "], foreign(id), " ", state(item));
  show(byId("attributes"), facts(item));
  show(byId("placement"), placement(found));
  for (const [part, list] of Object.entries({ similar, together })) {
    show(byId(`${part}-slot`), `, by the rules of ${slot}`);
    show(byId(part), table(ranking(part), list.items, "No other item fits."));
  }
  byId("item-details").hidden = false;
}

function choose(id) {
  shown = id;
  readings++;
  show(byId("item-summary"));
  rewind("similar", "together");
  setHidden(byId("item-details"), true, byId("item-id"));
}

function open(id) {
  byId("item-id").value = id;
  choose(id);
  report(byId("item-notice"), async () => {
    try {
      await showItem();
      byId("item").scrollIntoView({ block: "nearest" });
    } catch (error) {
      if (shown !== id) return;
      choose(undefined); // asking again for an unknown id would only fail again
      throw error;
    }
  });
}

export function wireItem() {
  byId("item-lookup").addEventListener("submit", (event) => {
    event.preventDefault();
    open(byId("item-id").value);
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-item]");
    if (!link) return;
    event.preventDefault();
    byId("item").focus({ preventScroll: true });
    open(link.dataset.item);
  });
}
