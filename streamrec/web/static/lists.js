// What the tables of items share. A table is one stop for Tab, and the arrow keys move among its items.

import { request } from "./api.js";
import { byId, foreign, html, show } from "./dom.js";
import { score } from "./format.js";

export const itemName = (item) => foreign(item.title || item.item_id);

/** Opens the item. `part` makes the link's id distinct, so that it keeps the focus through a refresh. */
export const itemLink = (part, item, tabindex) =>
  html("a", { href: "#item", id: `${part}:${item.item_id}`, tabindex, "data-item": item.item_id }, itemName(item));

export const itemColumn = (part) => [
  "Item",
  "words",
  (item) => [itemLink(part, item, -1), Boolean(item.title) && html("small", {}, foreign(item.item_id))],
];

export const ranking = (part) => [
  ["#", "number quiet", (_, place) => place + 1],
  itemColumn(part),
  ["Score", "number", (item) => score(item.score)],
];

/** The slots may change with a restart of the server. */
export async function showSlots() {
  const [names, select] = [(await request("GET", "slots")).map((slot) => slot.name), byId("slot")];
  const chosen = select.value;
  show(select, names.map((name) => html("option", {}, name)));
  if (names.includes(chosen) && select.value !== chosen) select.value = chosen;
  byId("slot-choice").hidden = names.length < 2;
}

/** Scroll these tables to their first rows, as they are about to show another list. */
export function rewind(...parts) {
  for (const part of parts) byId(part).scrollTop = 0;
}

export function wireArrowKeys() {
  document.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    const links = step ? [...(event.target.closest(".scrolls")?.querySelectorAll("a") ?? [])] : [];
    const next = links[links.indexOf(event.target) + step];
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}
