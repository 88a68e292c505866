// One time-series chart, as SVG.

const HEIGHT = 116;
const MARGIN = { left: 60, top: 8, bottom: 18 };
const SHORTEST_SPAN = 30;

/** Three or four ticks, and where a value falls between the first and the last. */
function axis(plot, values) {
  const highest = Math.max(0, ...values);
  if (plot.logarithmic) {
    const ticks = [1e-6, 1e-4, 1e-2, 1].map((tick, index) => (highest > 1 ? tick * 10 ** index : tick));
    return { ticks, place: (value) => Math.max(0, Math.log(value / ticks[0]) / Math.log(ticks[3] / ticks[0])) };
  }
  const base = plot.binary ? 2 : 10;
  const needed = Math.max(highest, plot.binary ? 1024 : 1);
  const power = base ** Math.floor(Math.log(needed) / Math.log(base));
  const top = plot.top ?? [1, 1.5, 2, 3, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= needed);
  return { ticks: [0, top / 2, top], place: (value) => value / top };
}

/** The stretches of `points` that have a value. */
function stretches(points) {
  const found = [[]];
  for (const point of points) point ? found.at(-1).push(point) : found.push([]);
  return found.filter((stretch) => stretch.length);
}

/**
 * `rows` are `{time, values}`, oldest first, with a value or null for each of `plot.series`.
 * Returns the shapes, and the row under `pointer`, which is in pixels from the left.
 */
function chart(plot, rows, width, pointer) {
  const end = rows.at(-1)?.time ?? 0;
  const span = Math.max(SHORTEST_SPAN, end - (rows[0]?.time ?? 0));
  const heights = rows.map(({ values }) => (plot.logarithmic ? values : values.map((_, index) => sum(values.slice(0, index + 1)))));
  const { ticks, place } = axis(plot, heights.flat());
  const x = (time) => (width - 1 - ((end - time) / span) * (width - 1 - MARGIN.left)).toFixed(1);
  const y = (value) => (HEIGHT - MARGIN.bottom - place(value) * (HEIGHT - MARGIN.bottom - MARGIN.top)).toFixed(1);

  const layers = plot.series.map(([tone], index) => {
    const corners = ({ time, values }, row) =>
      values[index] != null && { top: `${x(time)},${y(heights[row][index])}`, bottom: `${x(time)},${y(heights[row][index - 1] ?? 0)}` };
    const drawn = rows.some(({ values }) => values[index] > 0) || index === 0 ? stretches(rows.map(corners)) : [];
    const line = (stretch) => `M${stretch.map(({ top }) => top).join("L")}h0`;
    const area = (stretch) => `${line(stretch)}L${stretch.map(({ bottom }) => bottom).reverse().join("L")}Z`;
    return el(`g.${tone}`, !plot.logarithmic && el("path.area", { d: drawn.map(area).join("") }), el("path.line", { d: drawn.map(line).join("") }));
  });

  const distance = (row) => Math.abs(x(row.time) - pointer);
  const picked = pointer == null ? null : rows.reduce((best, row) => (distance(row) < distance(best) ? row : best), rows[0]);
  const shapes = [
    ...ticks.map((tick) =>
      el("g", el("path.grid", { d: `M${MARGIN.left},${y(tick)}H${width}` }),
        el("text", { x: MARGIN.left - 7, y: y(tick), dy: "0.35em", "text-anchor": "end" }, plot.format(tick)))),
    el("text", { x: MARGIN.left, y: HEIGHT - 3 }, `${Math.round(span)} s ago`),
    el("text", { x: width, y: HEIGHT - 3, "text-anchor": "end" }, picked ? new Date(picked.time * 1000).toLocaleTimeString() : "now"),
    ...layers.reverse(),
    picked && el("path.cursor", { d: `M${x(picked.time)},${MARGIN.top}V${HEIGHT - MARGIN.bottom}` }),
  ];
  return { shapes, picked };
}
