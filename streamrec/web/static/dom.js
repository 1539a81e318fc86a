// Building the page. Strings become text nodes and are never parsed; the page's policy forbids that too.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat(2).filter((child) => child !== null && child !== undefined && child !== false));
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Other people's text, whose direction marks must not reorder its neighbours. */
export const foreign = (text) => html("bdi", {}, text);

export const tag = (text, tone = "") => html("span", { class: `tag ${tone}` }, text);

/** A message from the server, which quotes commands and JSON in backticks. */
export const message = (text) => text.split(/`((?:streamrec |\{)[^`]*)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

/** Replace a node's content unless it is the same. The focus goes back to the control of the same id, or to the node. */
export function show(node, ...children) {
  const next = filled(node.cloneNode(), {}, children);
  if (next.isEqualNode(node)) return;
  const focused = node.contains(document.activeElement) && document.activeElement;
  node.replaceChildren(...next.childNodes);
  if (focused) (byId(focused.id) ?? node).focus({ preventScroll: true });
}

/** Hide or show a control. If it has the focus as it goes, `heir` gets that. */
export function setHidden(node, hidden, heir) {
  if (hidden && node.contains(document.activeElement)) heir.focus();
  node.hidden = hidden;
}

/** Each column is [heading, class, cell of a row]. A narrow screen shows the heading in each cell. */
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return html("p", { class: "quiet" }, whenEmpty);
  const headings = columns.map(([heading, kind]) => html("th", { class: kind }, heading));
  const cells = (row, at) =>
    columns.map(([heading, kind, cell]) => html("td", { class: kind, "data-heading": heading }, cell(row, at)));
  return html(
    "table",
    { class: columns.length > 3 ? "stacks" : "" },
    html("thead", {}, html("tr", {}, headings)),
    html("tbody", {}, rows.map((row, at) => html("tr", {}, cells(row, at)))),
  );
}

export function meter(label, text, fraction) {
  return [html("b", {}, label), text, html("progress", { value: fraction, "aria-label": label })];
}

export function confirmed(question, effect, verb) {
  const dialog = byId("confirm");
  show(byId("confirm-question"), question);
  show(byId("confirm-effect"), effect);
  show(byId("confirm-yes"), verb);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "yes"), { once: true });
  });
}

/** Put the result of `work`, or its failure, in `notice`. */
export async function report(notice, work) {
  show(notice);
  try {
    show(notice, await work());
  } catch (error) {
    show(notice, html("span", { class: "danger failure" }, message(error.message)));
  }
}

/** As `report`, unless the button is at work or marked as disabled. `disabled` itself would take the focus away. */
export async function act(button, notice, work) {
  if (button.ariaBusy === "true" || button.ariaDisabled === "true") return;
  button.ariaBusy = true;
  await report(notice, work);
  button.ariaBusy = null;
}

/** For when what made an action fail may be over. */
export function clearFailures() {
  for (const failure of document.querySelectorAll(".notice .failure")) failure.remove();
}
