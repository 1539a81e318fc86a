// A line plot over time, with a reading of the newest sample or of one chosen with the pointer or the arrow keys.

import { html, show, svg } from "./dom.js";
import { clock, day } from "./format.js";

const HEIGHT = 132;
const DAY = 86_400_000;
const COLOURS = 6;
const MARGIN = { left: 46, top: 8, bottom: 20 };

export class Plot {
  /** `series` maps a sample's fields to their labels. The axis reaches at least `lowestTop`. */
  constructor(section, title, series, format, lowestTop) {
    Object.assign(this, { series: Object.entries(series), format, lowestTop, samples: [], pointer: null });
    this.reading = html("div", { class: "reading" });
    this.canvas = svg("svg", { role: "img", tabindex: 0, "aria-label": `${title} over time; arrow keys read it` });
    section.append(html("h2", {}, title), this.reading, this.canvas);
    this.canvas.addEventListener("pointermove", (event) => this.point(event.clientX));
    this.canvas.addEventListener("pointerleave", () => this.point(null));
    this.canvas.addEventListener("blur", () => this.point(null));
    this.canvas.addEventListener("keydown", (event) => this.step({ ArrowLeft: -1, ArrowRight: 1 }[event.key]));
    new ResizeObserver(() => this.draw()).observe(this.canvas);
  }

  update(samples, minutes) {
    this.samples = samples.map((sample) => ({ ...sample, at: Date.parse(sample.at) }));
    this.span = minutes * 60_000;
    this.end = Math.max(Date.now(), this.samples.at(-1)?.at ?? 0);
    // Samples come every 10 s, or 180 to the span. A longer silence is drawn as a gap.
    this.gap = 2.5 * Math.max(10_000, this.span / 180);
    this.draw();
  }

  /** For one sample a day. The axis has an even number of days, so that its middle is one too. */
  updateDays(series, samples, today) {
    this.series = Object.entries(series);
    this.samples = samples.map((sample) => ({ ...sample, at: Date.parse(sample.at) }));
    this.end = Math.max(Date.parse(today), this.samples.at(-1).at);
    this.span = 2 * DAY * Math.max(1, Math.ceil((this.end - this.samples[0].at) / (2 * DAY)));
    [this.gap, this.daily] = [1.5 * DAY, true];
    this.draw();
  }

  point(clientX) {
    this.pointer = clientX === null ? null : clientX - this.canvas.getBoundingClientRect().left;
    this.draw();
  }

  step(direction) {
    if (!direction || !this.places?.length) return;
    const from = this.pointed < 0 ? this.places.length - 1 : this.pointed;
    this.pointer = this.places[from + direction] ?? this.places[from];
    this.draw();
  }

  draw() {
    if (!this.span) return;
    const { samples, series, span, end, format, pointer, daily } = this;
    const when = daily ? day : clock;
    const colour = (field, number) => `series-${(daily ? field : number) % COLOURS}`;
    const [width, floor] = [this.canvas.getBoundingClientRect().width, HEIGHT - MARGIN.bottom];
    const top = roundedUp(Math.max(this.lowestTop, ...series.flatMap(([field]) => samples.map((each) => each[field] ?? 0))));
    const x = (time) => Math.max(MARGIN.left, width - ((end - time) / span) * (width - MARGIN.left));
    const y = (value) => floor - (value / top) * (floor - MARGIN.top);

    const rules = [0, top / 2, top].map((value) => [
      svg("line", { class: "rule", x1: MARGIN.left, x2: width, y1: y(value), y2: y(value) }),
      svg("text", { x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, value ? format(value) : "0"),
    ]);
    const times = ["start", "middle", "end"].map((anchor, place) => {
      const time = end - span + (place * span) / 2;
      return svg("text", { x: x(time), y: HEIGHT - 3, "text-anchor": anchor }, when(time));
    });
    const curves = series.map(([field], number) => {
      const shapes = unbroken(samples.filter((each) => Number.isFinite(each[field])), this.gap).map((run) => {
        const line = run.map((each) => `${x(each.at)},${y(each[field])}`).join("L");
        const area = `M${x(run[0].at)},${floor}L${line}V${floor}Z`;
        const dots = run.map((each) => `M${x(each.at)},${y(each[field])}h0`).join("");
        const below = daily ? { class: "dots", d: dots } : { class: "area", d: area };
        return [svg("path", below), svg("path", { class: "curve", d: `M${line}h0` })];
      });
      return svg("g", { class: colour(field, number) }, shapes);
    });

    const distance = (sample) => Math.abs(x(sample.at) - pointer);
    const pointed = pointer !== null && samples.toSorted((a, b) => distance(a) - distance(b))[0];
    [this.places, this.pointed] = [samples.map((each) => x(each.at)), samples.indexOf(pointed)];
    const cursor = pointed && svg("path", { class: "cursor", d: `M${x(pointed.at)},${MARGIN.top}V${floor}` });
    show(this.canvas, rules, times, curves.reverse(), cursor);

    const read = pointed || samples.findLast((each) => daily || end - each.at < this.gap);
    const figures = series.map(([field, label], number) => [
      html("span", { class: `figure ${colour(field, number)}` }, format(read?.[field] ?? null)),
      html("small", {}, label),
    ]);
    show(this.reading, figures, (pointed || daily) && html("small", { class: "last" }, when(read.at, "medium")));
  }
}

function roundedUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 2, 3, 4, 6, 8, 10].find((step) => step * power * 1.000001 >= value);
}

function unbroken(samples, gap) {
  const runs = [];
  samples.forEach((sample, place) => {
    if (!place || sample.at - samples[place - 1].at > gap) runs.push([]);
    runs.at(-1).push(sample);
  });
  return runs;
}
