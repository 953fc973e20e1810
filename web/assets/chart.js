// @ts-check
// Draws each element that has data-chart, whose value is a Chart of chart.templ.

/**
 * @typedef {"percent" | "bytes" | "dollars" | "hours"} Unit
 * @typedef {{unit: Unit, times: number[], series: {label: string, values: number[]}[], max: number, step: number}} Chart
 */

const DAY = 86400;
const HEIGHT = 190;

/** @type {Record<Unit, (value: number) => string>} */
const formats = {
  percent: (value) => `${+value.toFixed(1)}%`,
  bytes: (value) => (value >= 2 ** 30 ? `${+(value / 2 ** 30).toFixed(2)} GiB` : `${Math.round(value / 2 ** 20)} MiB`),
  dollars: (value) => `$${value.toLocaleString("en", value > 0 && value < 0.01 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 })}`,
  hours: (value) => `${value.toLocaleString("en", { maximumSignificantDigits: 3 })} h`,
};

/** @type {Map<HTMLElement, uPlot>} */
const drawn = new Map();

/**
 * A canvas cannot read light-dark(), so the page is asked what the colour comes to.
 * @param {HTMLElement} element
 * @param {string} name a CSS variable
 * @param {number} [alpha]
 * @returns {string}
 */
function colour(element, name, alpha = 1) {
  element.style.color = `var(${name})`;
  const [red, green, blue] = getComputedStyle(element).color.match(/[\d.]+/g) ?? [];
  element.style.color = "";
  return `rgba(${red},${green},${blue},${alpha})`;
}

/**
 * Bars are sums over days and hours in UTC. Lines are of the last minutes, on the reader's clock.
 * @param {Chart} chart
 * @param {number} seconds
 * @param {boolean} exact
 * @returns {string}
 */
function timeText({ step }, seconds, exact) {
  const date = new Date(seconds * 1000);
  if (step >= DAY) return date.toLocaleDateString("en-GB", { day: "numeric", month: "short", timeZone: "UTC" });
  return date.toLocaleTimeString("en-GB", { timeStyle: exact && !step ? "medium" : "short", timeZone: step ? "UTC" : undefined });
}

/**
 * @param {HTMLElement} element
 * @returns {void}
 */
function draw(element) {
  /** @type {Chart} */
  const chart = JSON.parse(element.dataset.chart ?? "");
  const { times, step, max } = chart;
  const format = formats[chart.unit];
  // A stack is drawn as running sums, the tallest first, so that each covers the foot of the one before.
  const below = times.map(() => 0);
  const layers = chart.series.map(({ label, values }, n) => ({
    label, values, tint: `--series-${n + 1}`, heights: step ? values.map((value, i) => (below[i] += value)) : values,
  }));
  if (step) layers.reverse();
  const last = times[times.length - 1];
  const axis = { font: "11px Inter, sans-serif", stroke: colour(element, "--muted"), ticks: { show: false } };

  /** @type {uPlot.Options} */
  const options = {
    width: element.clientWidth,
    height: HEIGHT,
    padding: [10, 16, 0, 0],
    ...(step && { tzDate: (/** @type {number} */ seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC") }),
    cursor: { y: false, drag: { x: false }, points: step ? { show: false } : {} },
    legend: { markers: { width: 0, fill: (_, n) => colour(element, layers[n - 1]?.tint ?? "--line") } },
    scales: {
      x: { range: step ? [times[0] - step / 2, last + step / 2] : [Math.min(times[0], last - 240), last] },
      y: { range: (_, __, top) => [0, max || top * 1.1 || 1] },
    },
    axes: [
      {
        ...axis, size: 26, space: 72, grid: { show: false },
        incrs: [60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, DAY, 2 * DAY, 4 * DAY, 7 * DAY, 14 * DAY].filter((increment) => increment >= step),
        values: (_, splits) => splits.map((seconds) => timeText(chart, seconds, false)),
      },
      {
        ...axis, size: 60, space: 36, grid: { stroke: colour(element, "--line"), width: 1 },
        ...(max && { splits: [0, 0.25, 0.5, 0.75, 1].map((part) => part * max) }),
        values: (_, splits) => splits.map(format),
      },
    ],
    series: [
      { label: " ", value: (_, seconds, __, i) => (i === null ? "" : timeText(chart, seconds, true)) },
      ...layers.map(({ label, values, tint }) => /** @type {uPlot.Series} */ ({
        label,
        stroke: colour(element, tint),
        fill: colour(element, tint, step ? 1 : 0.1),
        width: step ? 0 : 1.5,
        points: { show: !step && times.length === 1 },
        ...(step && { paths: uPlot.paths.bars?.({ size: [0.72, 40] }) }),
        value: (_, __, ___, i) => (i === null ? "" : format(values[i])),
      })),
    ],
  };
  drawn.get(element)?.destroy();
  drawn.set(element, new uPlot(options, [times, ...layers.map((layer) => layer.heights)], element));
}

/** @returns {void} */
function drawAll() {
  for (const plot of drawn.values()) plot.destroy();
  drawn.clear();
  for (const element of document.querySelectorAll("[data-chart]")) {
    if (element instanceof HTMLElement) draw(element);
  }
}

drawAll();
void document.fonts.ready.then(drawAll);
document.addEventListener("htmx:afterSwap", drawAll);
document.addEventListener("themechange", drawAll);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawAll);
addEventListener("resize", () => {
  for (const [element, plot] of drawn) plot.setSize({ width: element.clientWidth, height: HEIGHT });
});
