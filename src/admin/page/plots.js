// What the six plots show. Each is worked out from what changed between two readings of the stats.

/** The headlines cover this many readings, so that they hold still enough to read. */
const RECENT = 10;

const passes = (stats) => stats.bypassed + sum(Object.values(stats.passes));

/** What happened between two readings. */
function change(before, after) {
  const seconds = after.time - before.time;
  const added = (read) => Math.max(0, read(after.stats) - read(before.stats));
  const [l1, l2, shared] = [added((s) => s.l1.hits), added((s) => s.l2.hits), added((s) => s.collapsed)];
  const [calls, passed] = [added((s) => s.origin.calls), added(passes)];
  const all = l1 + l2 + shared + Math.max(calls, passed);
  return {
    seconds, added, l1, l2, shared, passed, all,
    missed: Math.max(0, calls - passed),
    reads: all - added((s) => s.passes.method),
    stats: after.stats,
    served: added((s) => sum(Object.values(s.routes).map((route) => route.served_bytes))) / seconds,
    quantile: (share, sources) => quantile(share, (read) => added((s) => sum(sources.map((source) => read(s.latency[source])))), after.stats),
  };
}

/** Interpolates within a bucket, as Prometheus does. `added` reads the histograms in question. */
function quantile(share, added, stats) {
  const rank = share * added((histogram) => histogram.count);
  if (!rank) return null;
  let [floor, below] = [0, 0];
  for (const [index, [bound]] of stats.latency.l1.buckets.entries()) {
    const upTo = added((histogram) => histogram.buckets[index][1]);
    if (upTo >= rank) return floor + ((bound - floor) * (rank - below)) / (upTo - below);
    [floor, below] = [bound, upTo];
  }
  return floor;
}

const SOURCES = ["l1", "l2", "origin"];
const TIERS = [["l1", "L1"], ["l2", "L2"], ["shared", "Collapsed"]];
const perSecond = (format) => (value) => (value == null ? "–" : `${format(value)}/s`);

const PLOTS = [
  {
    id: "ratio", title: "Hit ratio", format: percent, top: 1, series: TIERS,
    values: (c) => [c.l1, c.l2, c.shared].map((hits) => ratio(hits, c.reads)),
    headline: (c) => [percent(ratio(c.l1 + c.l2 + c.shared, c.reads)), c.reads ? "of reads skip the handler" : "no reads lately"],
  },
  {
    id: "rate", title: "Requests", format: perSecond(count), series: [["l1", "Hit"], ["origin", "Miss"], ["pass", "Pass"]],
    values: (c) => [c.l1 + c.l2 + c.shared, c.missed, c.passed].map((requests) => requests / c.seconds),
    headline: (c) => [perSecond(count)(c.all / c.seconds), `${count(c.added((s) => s.origin.errors))} handler errors lately`],
  },
  {
    id: "latency", title: "Latency", format: duration, logarithmic: true,
    series: [["l1", "L1"], ["l2", "L2"], ["origin", "Handler"]],
    values: (c) => SOURCES.map((source) => c.quantile(0.99, [source])),
    headline: (c) => [duration(c.quantile(0.5, SOURCES)), "median of hits and misses"],
    footnote: () => "at p99",
  },
  {
    id: "memory", title: "L1 memory", format: bytes, binary: true, series: [["l1", "In use"]],
    values: (c) => [c.stats.l1.bytes],
    headline: ({ stats: { l1 } }) =>
      settings.l1MaxBytes ? [bytes(l1.bytes), `of ${bytes(settings.l1MaxBytes)}`] : ["Off", "l1_max_bytes is 0"],
    footnote: ({ l1 }) => `${count(l1.entries)} entries, ${count(l1.evictions)} evicted`,
  },
  {
    id: "saved", title: "Bytes saved", format: perSecond(bytes), binary: true, series: [["l2", "From cache"]],
    values: (c) => [c.served],
    headline: (c) => [perSecond(bytes)(c.served), "that no handler had to make"],
    footnote: ({ gzip }) => `gzip saved ${bytes(gzip.bytes_before - gzip.bytes_after)} in all`,
  },
  {
    id: "invalidations", title: "Invalidations", format: perSecond(count), series: [["shared", "Sent"], ["l2", "Received"]],
    values: (c) => ["sent", "received"].map((way) => c.added((s) => s.invalidations[way]) / c.seconds),
    headline: (c) => [perSecond(count)(c.added((s) => s.invalidations.sent + s.invalidations.received) / c.seconds), "tags, paths and keys"],
    footnote: ({ invalidations }) => `${count(invalidations.pending)} pending`,
  },
];

/** The plots of one node. It keeps the last few readings whole, and five minutes of points. */
class Timeline {
  readings = [];
  rows = PLOTS.map(() => []);

  add(reading) {
    const last = this.readings.at(-1);
    this.readings = [...this.readings.slice(-RECENT), reading];
    if (!last) return;
    const step = change(last, reading);
    const isKept = (row) => row.time > reading.time - 300;
    this.rows = PLOTS.map((plot, index) => [...this.rows[index].filter(isKept), { time: reading.time, values: plot.values(step) }]);
  }
}

/** The plot under the mouse, and how far from its left. */
let hover = {};

function drawPlots({ readings, rows }) {
  const recent = readings.length > 1 && change(readings[0], readings.at(-1));
  PLOTS.forEach((plot, index) => {
    const figure = $(`#${plot.id}`);
    const width = figure.querySelector(".chart").getBoundingClientRect().width;
    const { shapes, picked } = chart(plot, rows[index], width, hover.plot === plot ? hover.x : null);
    const [value, note] = recent ? plot.headline(recent) : ["–"];
    const values = picked?.values ?? (recent ? plot.values(recent) : []);
    show(figure.querySelector("p"), [el("span.headline", value), el("span.quiet", note)]);
    show(figure.querySelector(".chart"), shapes);
    show(figure.querySelector(".legend"), [
      ...plot.series.map(([tone, name], series) => el(`span.${tone}`, `${name} `, el("b", plot.format(values[series])))),
      recent && plot.footnote && el("div", plot.footnote(recent.stats)),
    ]);
  });
}

function setUpPlots(redraw) {
  for (const plot of PLOTS) {
    const svg = el("svg.chart", { role: "img", "aria-label": `${plot.title} over time` });
    svg.onpointermove = (event) => redraw((hover = { plot, x: event.clientX - svg.getBoundingClientRect().left }));
    svg.onpointerleave = () => redraw((hover = {}));
    $("#plots").append(el("figure", { id: plot.id }, el("h2", plot.title), el("p", el("span.headline", "–")), svg, el("div.legend")));
  }
}
