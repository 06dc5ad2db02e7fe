// Steps in columns by depth. A crowded column folds, and a deep plan is paged.

import { h } from "./dom.js";
import { clip, number } from "./format.js";
import { card, pager, reveal } from "./parts.js";
import { outcome, progress, urgency } from "./steps.js";

const [WIDTH, HEIGHT, ACROSS, DOWN, MARGIN] = [164, 48, 208, 60, 16];
const [COLUMNS, ROWS] = [30, 8];

export function graph(steps, view) {
  const chosen = view.chosen?.parent ?? view.chosen;
  const all = [];
  for (const step of steps.values()) (all[step.depth] ??= []).push(step);
  const start = view.start("column", COLUMNS, chosen?.depth ?? 0);
  const columns = all.slice(start, start + COLUMNS);
  const rows = Math.min(Math.max(1, ...columns.map((column) => column.length)), ROWS);
  const places = new Map();
  const boxes = columns.flatMap((column, at) => place(column, at, rows, places, chosen));
  const size = {
    width: Math.max(columns.length - 1, 0) * ACROSS + WIDTH + 2 * MARGIN,
    height: (rows - 1) * DOWN + HEIGHT + 2 * MARGIN,
  };
  const nodes = boxes.map((box) => (box.step ? node(box, view, box.step === chosen) : fold(box)));
  return card(
    "Graph",
    [
      h("span.key.critical", "critical path"),
      pager("Levels", start, COLUMNS, all.length, (column) => view.change({ column })),
    ],
    h("div.scroll.canvas", h("svg", size, edges(columns.flat(), places), nodes)),
  );
}

/** The column's boxes. Each step goes near those that it waits for, so that few edges cross. */
function place(column, at, rows, places, chosen) {
  const ranked = column.toSorted((a, b) => (b === chosen) - (a === chosen) || urgency(a) - urgency(b));
  const folded = column.length > ROWS ? ranked.splice(ROWS - 1) : [];
  const pull = (step) =>
    step.after.reduce((y, id) => y + (places.get(id)?.y ?? 0), 0) / (step.after.length || 1);
  const kept = new Set(ranked);
  const shown = column.filter((step) => kept.has(step)).sort((a, b) => pull(a) - pull(b));
  const boxes = [...shown.map((step) => ({ step })), ...(folded.length ? [{ folded }] : [])];
  boxes.forEach((box, row) => {
    Object.assign(box, { x: MARGIN + at * ACROSS, y: MARGIN + (row + (rows - boxes.length) / 2) * DOWN });
    for (const step of box.folded ?? [box.step]) places.set(step.id, box);
  });
  return boxes;
}

function edges(steps, places) {
  const curves = new Map();
  for (const step of steps) {
    for (const id of step.after.filter((each) => places.has(each))) {
      const [from, to] = [places.get(id), places.get(step.id)];
      const [x, y, end, bend] = [
        from.x + WIDTH,
        from.y + HEIGHT / 2,
        to.y + HEIGHT / 2,
        (ACROSS - WIDTH) / 2,
      ];
      const curve = `M${x} ${y}H${to.x - 2 * bend}c${bend} 0 ${bend} ${end - y} ${2 * bend} ${end - y}`;
      const critical = curves.get(curve)?.critical || step.heldBy?.id === id;
      // An edge that skips a level passes behind other steps, and must not seem to be theirs.
      curves.set(curve, { critical, far: to.x - from.x > ACROSS });
    }
  }
  const criticalLast = [...curves].sort((a, b) => a[1].critical - b[1].critical);
  return criticalLast.map(([d, { critical, far }]) =>
    h(far ? "path.edge.far" : "path.edge", { d, class: critical && "critical" }),
  );
}

function node({ step, x, y }, view, isChosen) {
  const onclick = () => view.choose(step);
  const onkeydown = (event) => ["Enter", " "].includes(event.key) && (event.preventDefault(), onclick());
  const label = `${step.id}, ${step.word}${step.critical ? ", on the critical path" : ""}`;
  const button = {
    role: "button",
    tabindex: 0,
    "aria-label": label,
    "aria-pressed": String(isChosen),
    key: step.id,
    ...reveal(isChosen),
  };
  return h(
    "g.node",
    {
      ...button,
      class: `${step.tone}${step.critical ? " critical" : ""}`,
      transform: `translate(${x} ${y})`,
      onclick,
      onkeydown,
    },
    h("title", `${step.id}: ${step.tool}`),
    h("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    h("circle", { cx: 15, cy: 17, r: 4 }),
    h("text.name", { x: 26, y: 21 }, clip(step.id, 17)),
    h("text", { x: 26, y: 37 }, step.items ? `${progress(step)} · ${outcome(step)}` : outcome(step)),
  );
}

const fold = ({ folded, x, y }) =>
  h(
    "g.node.fold",
    { key: x, transform: `translate(${x} ${y})` },
    h("title", "The timeline lists every step."),
    h("rect", { width: WIDTH, height: HEIGHT, rx: 8 }),
    h("text", { x: 26, y: 28 }, `${number(folded.length)} more steps`),
  );
