// Numbers and times for people. Times are in the browser's zone.

const formatter = (options) => {
  const { format } = new Intl.NumberFormat("en", options);
  return (value) => (value === null || value === undefined ? "–" : format(value));
};

export const count = formatter({});
export const brief = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const score = formatter({ minimumFractionDigits: 3, maximumFractionDigits: 3 });
export const percent = formatter({ style: "percent" });
export const rate = formatter({ style: "percent", maximumSignificantDigits: 3 });

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds > 0 && seconds < 1) return `${brief(seconds * 1000)} ms`;
  const [unit, size] = [["d", 86_400], ["h", 3_600], ["min", 60]].find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Number((seconds / size).toFixed(seconds < 10 * size ? 1 : 0))} ${unit}`;
}

export const clock = (time, timeStyle = "short") => new Date(time).toLocaleTimeString("en-GB", { timeStyle });

/** Unlike the others, in UTC, as the report counts days. */
export const day = (time) => new Date(time).toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });

export function moment(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return `${date.toLocaleDateString("en-GB", { day: "numeric", month: "short", year })}, ${clock(time)}`;
}
