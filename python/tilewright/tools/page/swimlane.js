// The timeline: a lane for each worker, with a row for each depth of nesting. Times are nanoseconds.
// Drawing a row takes a search for each pixel at most, however many tasks it has.

const [AXIS, ROW, GAP, NARROWEST] = [20, 17, 5, 100];

function duration(time, digits = 3) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find(([, size]) => time >= size) ?? ["ns", 1];
  return `${Number((time / size).toPrecision(digits))} ${unit}`;
}

class Swimlane {
  constructor(pane, spans) {
    this.spans = spans;
    this.end = spans.start.map((start, span) => start + spans.length[span]);
    this.total = this.end.reduce((a, b) => Math.max(a, b), NARROWEST);
    this.critical = new Set(spans.critical);
    this.colours = data.stages.map((_, stage) => stageColour(stage));
    this.lit = null; // by stage, if anything is
    this.hovered = this.pinned = -1;
    this.showCritical = false;
    this.margin = 16 + 7 * Math.max(...spans.lanes.map((name) => name.length));
    this.arrange();

    this.canvas = element("canvas");
    this.canvas.tabIndex = 0;
    this.canvas.style.height = `${this.height}px`;
    pane.body.append(this.canvas);
    this.range = element("span", "comment range");
    const critical = button("Critical path", "Show only the tasks on the critical path", () => {
      critical.ariaPressed = this.showCritical = !this.showCritical;
      this.redraw();
    });
    pane.matches.before(this.range, critical, button("Fit", "Show everything", () => this.view(0, this.total)));
    this.listen();
    this.view(0, this.total);
    new ResizeObserver(() => this.draw()).observe(this.canvas);
    links.views.push(this);
  }

  // Spans of one lane nest, so those of one depth are in order and apart.
  arrange() {
    const { lanes, lane, start } = this.spans;
    const byLane = groupBy(start.keys(), (span) => lane[span]);
    [this.rows, this.tops, this.y, this.height] = [[], [], new Float32Array(start.length), AXIS];
    for (const number of lanes.keys()) {
      const [rows, open] = [[[]], []];
      const ordered = (byLane.get(number) ?? []).sort((a, b) => start[a] - start[b] || this.end[b] - this.end[a]);
      for (const span of ordered) {
        while (open.length && this.end[open.at(-1)] <= start[span]) open.pop();
        (rows[open.length] ??= []).push(span);
        this.y[span] = this.height + GAP + ROW * open.length;
        open.push(span);
      }
      this.tops.push(this.height);
      rows.forEach((spans, depth) => this.rows.push({ spans, y: this.height + GAP + ROW * depth }));
      this.height += 2 * GAP + ROW * rows.length;
    }
  }

  // The position in `spans` of the first that ends after `time`.
  search(spans, time, low = 0) {
    for (let high = spans.length; low < high; ) {
      const middle = (low + high) >> 1;
      if (this.end[spans[middle]] > time) high = middle;
      else low = middle + 1;
    }
    return low;
  }

  get scale() {
    return this.width / this.length;
  }

  x(time) {
    return this.margin + (time - this.from) * this.scale;
  }

  time(x) {
    return this.from + (x - this.margin) / this.scale;
  }

  spanAt({ offsetX: x, offsetY: y }) {
    const spans = this.rows.find((row) => y >= row.y && y < row.y + ROW)?.spans ?? [];
    const near = (slack) => {
      const span = spans[this.search(spans, this.time(x - slack))];
      return this.spans.start[span] <= this.time(x + slack) ? span : null;
    };
    return x < this.margin ? -1 : (near(0) ?? near(2) ?? -1);
  }

  view(from, length) {
    this.length = Math.min(length, this.total);
    this.from = Math.max(0, Math.min(from, this.total - this.length));
    this.range.textContent = `${duration(this.length)} of ${duration(this.total)}`;
    this.redraw();
  }

  zoom(factor, fixed) {
    const part = (fixed - this.from) / this.length;
    const length = Math.max(NARROWEST, Math.min(this.length * factor, this.total));
    this.view(fixed - part * length, length);
  }

  listen() {
    const canvas = this.canvas;
    let grip = null;
    const linkOf = (span) => (span < 0 ? null : stageLink(this.spans.stage[span]));
    canvas.onwheel = (event) => {
      if (event.offsetX < this.margin) return; // over the names, the wheel scrolls the lanes
      event.preventDefault();
      const { deltaX, deltaY, offsetX } = event;
      if (Math.abs(deltaX) > Math.abs(deltaY)) this.view(this.from + deltaX / this.scale, this.length);
      else this.zoom(Math.exp(deltaY / 300), this.time(offsetX));
    };
    canvas.onpointerdown = (event) => {
      grip = { x: event.offsetX, from: this.from, moved: false };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (grip && (grip.moved ||= Math.abs(event.offsetX - grip.x) > 3)) {
        this.view(grip.from - (event.offsetX - grip.x) / this.scale, this.length);
      }
      const span = grip?.moved ? -1 : this.spanAt(event);
      if (span !== this.hovered) links.hover(linkOf((this.hovered = span)), this);
      this.describe(span, event);
    };
    canvas.onpointerup = (event) => {
      if (grip && !grip.moved) {
        this.pinned = this.spanAt(event);
        links.pin((this.link = linkOf(this.pinned)), this);
      }
      grip = null;
    };
    canvas.onpointerleave = canvas.onpointercancel = () => {
      grip = null;
      this.describe((this.hovered = -1));
      links.hover(null, this);
    };
    canvas.ondblclick = (event) => {
      const span = this.spanAt(event);
      if (span < 0) return this.view(0, this.total);
      const length = Math.max(1.2 * this.spans.length[span], NARROWEST);
      this.view((this.spans.start[span] + this.end[span] - length) / 2, length);
    };
    canvas.onkeydown = ({ key }) => {
      const [factor, step] = [{ w: 2 / 3, s: 3 / 2 }[key], { a: -0.1, d: 0.1 }[key]];
      if (factor) this.zoom(factor, this.from + this.length / 2);
      if (step) this.view(this.from + step * this.length, this.length);
    };
  }

  describe(span, event) {
    const tooltip = document.getElementById("tooltip");
    if ((tooltip.hidden = span < 0)) return;
    const { stage, task, start, length, own, after } = this.spans;
    const { name, number, source } = data.stages[stage[span]];
    const which = (span) => `stage ${data.stages[stage[span]].number}, task ${task[span]}`;
    tooltip.textContent = [
      name,
      [number ? which(span) : "a call", source].filter(Boolean).join(", "),
      `${duration(length[span])}, from ${duration(start[span], 6)}`,
      own[span] < length[span] && `${duration(own[span])} outside its graphs`,
      ...after[span].map((earlier) => `${duration(start[span] - this.end[earlier])} after ${which(earlier)}`),
      number && this.critical.has(span) && "on the critical path",
    ].filter(Boolean).join("\n");
    tooltip.style.left = `${Math.min(event.clientX + 14, innerWidth - tooltip.offsetWidth - 8)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 18, innerHeight - tooltip.offsetHeight - 8)}px`;
  }

  light(lit) {
    const stages = data.stages.map((_, stage) => lit(stageLink(stage)));
    this.lit = stages.includes(true) ? stages : null;
    if (links.pinned !== this.link) this.pinned = -1;
    this.redraw();
  }

  // The view stays where the reader has put it.
  reveal() {}

  redraw() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const full = this.canvas.clientWidth;
    this.width = full - this.margin - 10;
    if (this.width <= 0) return;
    [this.canvas.width, this.canvas.height] = [full * devicePixelRatio, this.height * devicePixelRatio];
    const pen = this.canvas.getContext("2d");
    const style = getComputedStyle(this.canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`);
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = `11px ${colour("mono")}`;
    pen.textBaseline = "middle";
    this.drawGrid(pen, colour, full);
    pen.beginPath();
    pen.rect(this.margin, 0, this.width, this.height);
    pen.clip();
    for (const row of this.rows) this.drawRow(pen, colour("dim"), row);
    pen.globalAlpha = 1;
    if (this.showCritical) this.drawCritical(pen, colour("critical"));
    pen.strokeStyle = pen.fillStyle = colour("text");
    for (const span of [this.pinned, this.hovered]) if (span >= 0) this.drawSelection(pen, span);
  }

  drawGrid(pen, colour, full) {
    this.spans.lanes.forEach((name, lane) => {
      pen.fillStyle = colour("rule");
      pen.fillRect(0, this.tops[lane], full, 1);
      pen.fillStyle = colour("dim");
      pen.fillText(name, 10, this.tops[lane] + GAP + ROW / 2);
    });
    const least = 110 / this.scale;
    const step = [1, 2, 5, 10].map((n) => n * 10 ** Math.floor(Math.log10(least))).find((n) => n >= least);
    for (let tick = Math.ceil(this.from / step); tick * step <= this.from + this.length; tick++) {
      const x = Math.round(this.x(tick * step));
      pen.fillStyle = colour("rule");
      pen.fillRect(x, 4, 1, this.height);
      pen.fillStyle = colour("dim");
      pen.fillText(duration(tick * step, 12), x + 4, AXIS / 2);
    }
  }

  // Left and width, within reach of the canvas: it loses precision far outside.
  extent(span) {
    const left = Math.max(this.x(this.spans.start[span]), this.margin - 2);
    return [left, Math.min(this.x(this.end[span]), this.margin + this.width + 2) - left];
  }

  drawRow(pen, dim, { spans, y }) {
    const { stage, start } = this.spans;
    for (let at = this.search(spans, this.from); start[spans[at]] < this.from + this.length; ) {
      const span = spans[at];
      const [left, width] = this.extent(span);
      const faded = (this.lit && !this.lit[stage[span]]) || (this.showCritical && !this.critical.has(span));
      pen.globalAlpha = faded ? 0.25 : 1;
      pen.fillStyle = this.colours[stage[span]];
      if (width < 3) pen.fillRect(Math.floor(left), y, Math.max(Math.round(width), 1), ROW - 1);
      else pen.fillRect(left, y, width - 0.6, ROW - 1);
      if (width > 30) {
        const [name, room] = [data.stages[stage[span]].name, Math.floor((width - 8) / 6.7)];
        [pen.globalAlpha, pen.fillStyle] = [1, faded ? dim : "#11151b"];
        pen.fillText(name.length > room ? `${name.slice(0, room - 1)}…` : name, left + 4, y + ROW / 2);
      }
      at = this.search(spans, this.time(Math.floor(left) + 1), at + 1);
    }
  }

  // Each is marked, even where it shares a pixel with other tasks.
  drawCritical(pen, colour) {
    pen.fillStyle = colour;
    for (const span of this.critical) {
      const [left, width] = this.extent(span);
      if (width >= 0 && this.spans.parent[span] >= 0) pen.fillRect(left, this.y[span] + ROW - 4, Math.max(width, 1), 3);
    }
  }

  // An outline, and an arrow from each task that it waited for.
  drawSelection(pen, span) {
    const [left, width] = this.extent(span);
    if (width >= 0) pen.strokeRect(left, this.y[span], Math.max(width, 1), ROW - 1);
    const [x, y] = [this.x(this.spans.start[span]), this.y[span] + ROW / 2];
    for (const earlier of this.spans.after[span]) {
      const [x0, y0] = [Math.max(this.x(this.end[earlier]), 0), this.y[earlier] + ROW / 2];
      pen.stroke(new Path2D(`M${x0} ${y0}C${x0 + 24} ${y0} ${x - 24} ${y} ${x} ${y}`));
      pen.fill(new Path2D(`M${x} ${y}l-7 -3.5v7z`));
    }
  }
}
