// The task graph. Below a stage are the graphs that each of its tasks runs, in order. The browser lays the
// stages out, in layers, and the arrows follow.

function groupBy(items, key) {
  const groups = new Map();
  for (const item of items) {
    if (!groups.has(key(item))) groups.set(key(item), []);
    groups.get(key(item)).push(item);
  }
  return groups;
}

function drawGraph(pane, kernel) {
  const stages = [...data.stages.keys()].filter((stage) => data.stages[stage].kernel === kernel);
  const children = groupBy(stages, (stage) => data.stages[stage].parent);
  const depths = new Map();
  for (const stage of stages) {
    depths.set(stage, Math.max(0, ...data.stages[stage].waits.map(([earlier]) => depths.get(earlier) + 1)));
  }

  const nests = new Map();
  function drawStage(stage) {
    const { number, name, source, conditions } = data.stages[stage];
    const notes = [source, ...conditions].filter(Boolean).map((note) => element("div", "comment", note));
    const node = element("div", "node", element("div", "", element("b", "", `${number} `), name), ...notes);
    node.title = name;
    const nest = element("div", "nest", pane.link(node, stageLink(stage)));
    for (const graph of groupBy(children.get(stage) ?? [], (child) => data.stages[child].graph).values()) {
      const layers = [...groupBy(graph, (child) => depths.get(child)).values()];
      const rows = layers.map((layer) => element("div", "layer", ...layer.map(drawStage)));
      nest.append(element("div", "then"), element("div", "layers", ...rows));
    }
    nests.set(stage, nest);
    return nest;
  }

  const drawing = element("div", "drawing", drawStage(stages[0]));
  const arrows = svg("svg");
  drawing.append(arrows);
  new ResizeObserver(() => {
    const origin = drawing.getBoundingClientRect();
    const box = (item) => {
      const { left, top, width, bottom } = item.getBoundingClientRect();
      const [x, y] = [left - origin.left, top - origin.top];
      return { left: x, top: y, middle: x + width / 2, bottom: bottom - origin.top };
    };
    const marker = { id: "arrow", viewBox: "0 0 6 6", refX: 6, refY: 3, markerWidth: 5, markerHeight: 5, orient: 90 };
    arrows.replaceChildren(svg("marker", marker, svg("path", { d: "M0 0L6 3L0 6z" })));
    for (const stage of stages) {
      for (const [earlier, whole] of data.stages[stage].waits) {
        const [from, to] = [nests.get(earlier), nests.get(stage)];
        const skipped = depths.get(stage) - depths.get(earlier) - 1;
        const d = skipped
          ? aroundLayers(box(from), box(to), box(to.parentElement).left - Math.min(2 + 5 * skipped, 22))
          : toNextLayer(box(from), box(to));
        arrows.append(svg("path", { d, class: whole ? "edge" : "edge rows" }));
      }
    }
  }).observe(drawing);
  return drawing;
}

function toNextLayer(from, to) {
  const curve = `C${from.middle} ${to.top - 10} ${to.middle} ${to.top - 18} ${to.middle} ${to.top - 5}`;
  return `M${from.middle} ${from.bottom}V${to.top - 22}${curve}V${to.top}`;
}

// Through the gaps between layers, and down the margin at `x`.
function aroundLayers(from, to, x) {
  const [leave, enter] = [from.bottom + 7, to.top - 13];
  return (
    `M${from.left + 14} ${from.bottom}v2q0 5 -5 5H${x + 5}Q${x} ${leave} ${x} ${leave + 5}` +
    `V${enter - 5}q0 5 5 5H${to.middle - 25}q5 0 5 5V${to.top}`
  );
}

function svg(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}
