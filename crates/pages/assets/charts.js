// Line charts. The server thins each curve to what fits, and keeps its spikes.

const COLOURS = 8;
const POINTS = 1200;
/** Beyond this, uPlot never finishes its ticks. */
const LOG_BOUND = 1e20;
const ROUND_SECONDS = [1, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400, 432000, 2592000];
const charts = new Set();
const control = (name) => $(`#chart-controls [name=${name}]`);
/** The steps that someone has dragged across. */
let dragged = null;

/** As it is in the theme of the moment. */
function colour(name) {
  const probe = document.body.appendChild(document.createElement("i"));
  probe.style.color = `var(--${name})`;
  const { color } = getComputedStyle(probe);
  probe.remove();
  return color;
}

function figures(value, unit) {
  if (value === null || value === undefined) return "–";
  if (typeof value === "string") return value;
  if (unit) return `${+value.toPrecision(3)}${unit}`;
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e6) ? (+value.toPrecision(3)).toExponential() : `${+value.toPrecision(4)}`;
}

function duration(seconds) {
  const [size, unit] = [
    [86400, "d"],
    [3600, "h"],
    [60, "m"],
  ].find(([size]) => seconds >= size) ?? [1, "s"];
  return `${+(seconds / size).toFixed(1)}${unit}`;
}

/** A moving average, without the pull towards zero at its start. */
function smooth(values, weight) {
  let [sum, total] = [0, 0];
  return values.map((value) => {
    if (value === null || value === undefined) return value;
    [sum, total] = [sum * weight + value, total * weight + 1];
    return sum / total;
  });
}

class Chart {
  /** `sources` gives the `address` of each series, and for several also their `label` and `colour`. */
  constructor(figure, sources, height) {
    Object.assign(this, { figure, sources, height, unit: figure.dataset.unit, traces: [], end: 0 });
    this.load = throttled(() => this.fetch(), 100);
    this.place = figure.appendChild(document.createElement("div"));
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.place);
    // A job may have hundreds.
    new IntersectionObserver((seen) => (this.isSeen = seen.at(-1).isIntersecting) && this.load(), {
      rootMargin: "600px",
    }).observe(figure);
    charts.add(this);
  }

  size() {
    return { width: this.place.clientWidth, height: this.height };
  }

  scaled(value) {
    return this.unit === "G" && value ? value / 2 ** 30 : value;
  }

  steps() {
    const part = +control("zoom").value;
    if (this.unit || part === 1) return "";
    return part ? `&from=${Math.floor(this.end * (1 - part))}` : `&from=${dragged[0]}&to=${dragged[1]}`;
  }

  async fetch() {
    if (!this.isSeen) return;
    const steps = this.steps();
    const load = async (source) => ({
      ...source,
      series: (await call(`${source.address}&points=${POINTS}${steps}`)).items[0],
    });
    const found = (await Promise.all(this.sources().map(load))).filter(({ series }) => series);
    const all = found.flatMap(({ series }) => series.points);
    this.byStep = all.every(({ step }) => step !== null);
    if (!steps.includes("&to")) this.end = all.reduce((end, { step }) => Math.max(end, step), 0);
    this.traces = found.flatMap((source) => this.tracesOf(source));
    const last = $("output", this.figure);
    if (last && !steps) last.value = figures(this.scaled(found[0]?.series.last), this.unit);
    this.figure.dataset.points = all.length;
    this.draw();
  }

  /** One for each attempt, since a resumed one goes back some steps. */
  tracesOf({ series, label, colour }) {
    const began = Date.parse(series.points[0].time);
    const attempts = [...Map.groupBy(series.points, ({ attempt }) => attempt)];
    return attempts.map(([attempt, points], at) => {
      const x = ({ step, time }) => (this.byStep ? step : (Date.parse(time) - began) / 1000);
      const pairs = [...new Map(points.map((point) => [x(point), this.scaled(point.value)]))].sort(([a], [b]) => a - b);
      const name = [label, attempts.length > 1 && `attempt ${attempt}`].filter(Boolean).join(", ");
      const dash = label && at < attempts.length - 1 ? [3, 3] : [];
      return { pairs, label: name || "value", colour: colour ?? at + (this.unit ? 1 : 0), dash };
    });
  }

  draw() {
    const isLog = control("log").checked && !this.unit;
    const weight = this.unit ? 0 : +control("smoothing").value;
    const onLog = (value) => (value > 0 ? Math.min(Math.max(value, 1 / LOG_BOUND), LOG_BOUND) : null);
    const fit = (value) => (typeof value !== "number" ? null : isLog ? onLog(value) : value);
    const tables = this.traces.map(({ pairs }) => [pairs.map(([x]) => x), pairs.map(([, y]) => fit(y))]);
    const [xs = [], ...raw] = tables.length ? uPlot.join(tables) : [];
    const data = [xs, ...(weight ? raw.map((values) => smooth(values, weight)) : raw), ...(weight ? raw : [])];
    const look = JSON.stringify([
      isLog,
      weight > 0,
      this.byStep,
      colour("text"),
      this.traces.map(({ label, colour }) => [label, colour]),
    ]);
    if (look === this.look) return this.plot.setData(data);
    this.plot?.destroy();
    Object.assign(this, { look, plot: new uPlot(this.options(isLog, weight > 0), data, this.place) });
  }

  options(isLog, isSmooth) {
    const line = { stroke: colour("line"), width: 1 };
    const axis = { stroke: colour("dim"), grid: line, ticks: { show: false }, font: "11px system-ui, sans-serif" };
    const along = (x) => (x === null ? "–" : this.byStep ? x.toLocaleString("en") : duration(x));
    const trace = ({ label, colour: number, pairs, dash }) => ({
      label,
      dash,
      stroke: colour(`series-${number % COLOURS}`),
      width: 1.6,
      points: { show: (plot) => pairs.length < 20 && plot.data[0].length < 40, size: 5 },
      value: (_, value) => figures(value, this.unit),
    });
    // The raw curve stays in sight, so that smoothing hides no spike.
    const faint = (it) => ({ ...trace(it), alpha: 0.22, width: 1, class: "raw", points: { show: false } });
    const fromZero = (_, low, high) => [0, this.unit === "%" ? 100 : high * 1.15 || 1];
    return {
      ...this.size(),
      padding: [10, 24, 0, 0],
      scales: { x: { time: false }, y: { distr: isLog ? 3 : 1, ...(this.unit && { range: fromZero }) } },
      axes: [
        {
          ...axis,
          size: 26,
          space: 70,
          ...(!this.byStep && { incrs: ROUND_SECONDS }),
          values: (_, ticks) => ticks.map((x) => (this.byStep && x % 1 ? "" : along(x))),
        },
        { ...axis, size: 58, values: (_, ticks) => ticks.map((y) => (y === null ? "" : figures(y, this.unit))) },
      ],
      series: [
        { label: this.byStep ? "step" : "time", value: (_, x) => along(x) },
        ...this.traces.map(trace),
        ...(isSmooth ? this.traces.map(faint) : []),
      ],
      cursor: { y: false, drag: { x: true, setScale: !this.byStep } },
      hooks: { setSelect: [(plot) => this.byStep && zoomTo(plot)] },
    };
  }
}

function zoomTo(plot) {
  const { left, width } = plot.select;
  if (width < 5) return;
  dragged = [Math.max(0, Math.floor(plot.posToVal(left, "x"))), Math.ceil(plot.posToVal(left + width, "x"))];
  plot.setSelect({ width: 0, height: 0 }, false);
  control("zoom").value = "dragged";
  charts.forEach((chart) => chart.load());
}

if ($("#chart-controls")) {
  const redraw = () => charts.forEach((chart) => chart.plot && chart.draw());
  $("#chart-controls").addEventListener("input", ({ target }) =>
    target.name === "zoom" ? charts.forEach((chart) => chart.load()) : redraw(),
  );
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  document.addEventListener("dblclick", ({ target }) => {
    if (!target.closest(".uplot")) return;
    control("zoom").value = "1";
    charts.forEach((chart) => chart.load());
  });
}

if ($("#charts")) {
  let state;
  const update = () => {
    const now = $("#job").dataset.state;
    if (now !== state || now === "running") charts.forEach((chart) => chart.load());
    state = now;
    for (const figure of $$("[data-series]"))
      figure.chart ??= new Chart(figure, () => [{ address: figure.dataset.series }], 200);
  };
  document.addEventListener("refreshed", update);
  update();
}
