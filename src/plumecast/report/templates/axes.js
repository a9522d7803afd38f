// An axis gives round `ticks` within a range, as [value, label], and a `label` for any value.

function computeTicks(low, high, count, minStep = 0) {
  const rawStep = Math.max((high - low) / count, minStep);
  const power = 10 ** Math.floor(Math.log10(rawStep));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rawStep);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, index) => (first + index) * step + 0);
}

function formatNumber(value) {
  const notation = value && Math.abs(value) < 1e-4 ? "scientific" : "standard";
  return value.toLocaleString("en", { maximumSignificantDigits: 15, notation });
}

function createNumberAxis(label, minStep = 0) {
  const ticks = (low, high, count) => computeTicks(low, high, count, minStep).map((v) => [v, label(v)]);
  return { label, ticks };
}

const NUMBERS = createNumberAxis(formatNumber);
const PERCENTAGES = createNumberAxis((value) => `${Math.round(100 * value)}%`);
const LEADS = createNumberAxis(String, 1);
const STEPS = createNumberAxis((value) => String(+value.toPrecision(15)));

// Times are seconds in the data's local time, so they are formatted as UTC.
const DAY = 86400;
const MONTH = 30.44 * DAY;
const DURATIONS = [1, 5, 15, 60, 300, 900, 3600, 10800, 21600, 43200, DAY, 2 * DAY, 7 * DAY, 14 * DAY];
const MONTH_COUNTS = [1, 3, 6, 12, 24, 60, 120, 240, 600, 1200, 6000, 24000];
const toDate = (seconds) => new Date(1000 * seconds);
const formatDate = (seconds, parts) => toDate(seconds).toLocaleString("en-GB", { timeZone: "UTC", ...parts });

const DATES = {
  label: (seconds) => toDate(seconds).toISOString().replace("T", " ").replace(/( 00:00)?(:00)?\.000Z|Z/, ""),
  ticks(low, high, count) {
    const rawStep = (high - low) / count;
    const step = DURATIONS.find((duration) => duration >= rawStep);
    const ticks = [];
    if (step) {
      const monday = 4 * DAY;
      const clock = { timeStyle: step < 60 ? "medium" : "short" };
      for (let time = Math.ceil((low - monday) / step) * step + monday; time <= high; time += step) {
        ticks.push([time, formatDate(time, time % DAY ? clock : { day: "numeric", month: "short" })]);
      }
      return ticks;
    }
    const months = MONTH_COUNTS.find((number) => number * MONTH >= rawStep) ?? MONTH_COUNTS.at(-1);
    const parts = months < 12 ? { month: "short", year: "numeric" } : { year: "numeric" };
    for (let month = Math.floor((12 * toDate(low).getUTCFullYear()) / months) * months; ; month += months) {
      const time = new Date(0).setUTCFullYear(0, month) / 1000;
      if (!(time <= high)) return ticks;
      if (time >= low) ticks.push([time, formatDate(time, parts)]);
    }
  },
};
