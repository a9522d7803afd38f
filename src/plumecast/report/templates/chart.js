// A chart of layers over one list of x. A layer has a `name`, a `colour`, and `parts`: lines as
// {start, y}, or bands as {start, y, top}. A layer that is a `guide` is dashed and has no legend.

const SVG = "http://www.w3.org/2000/svg";

function appendElement(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent.namespaceURI === SVG;
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Returns the runs of non-null values in a part, as lists of indices.
function findSegments(part) {
  const segments = [[]];
  part.y.forEach((value, index) => (value === null ? segments.push([]) : segments.at(-1).push(index)));
  return segments.filter((segment) => segment.length);
}

class Chart {
  constructor(figure, height, zoomable = false) {
    this.height = height;
    if (zoomable) this.addButtons(appendElement(figure, "div", { class: "zoom" }));
    this.svg = appendElement(figure, "svg", { height, role: "img", "aria-label": figure.id.replace("-", " ") });
    this.legend = appendElement(figure, "div", { class: "legend" });
    this.listen(zoomable);
    addEventListener("resize", () => this.draw());
  }

  // `content` has x, layers, xAxis and yAxis, and may fix yRange and mark the positions `starts`.
  // Without `content`, the chart shows `reason`.
  show(content, reason) {
    this.reason = reason;
    const sameTimes = content && content.x === this.content?.x;
    this.content = content;
    if (sameTimes) this.draw();
    else this.zoomTo(0, Infinity);
  }

  // Shows the points from one position in x to another.
  zoomTo(first, last) {
    const end = (this.content?.x.length ?? 1) - 1;
    const span = Math.min(Math.max(Math.round(last - first), 3), end);
    this.first = Math.min(Math.max(Math.round(first), 0), end - span);
    this.last = this.first + span;
    this.draw();
  }

  addButtons(container) {
    const moves = [
      ["←", "Earlier", -0.5, -0.5], ["→", "Later", 0.5, 0.5],
      ["+", "Zoom in", 0.25, -0.25], ["−", "Zoom out", -0.5, 0.5], ["Reset", "Show all", -1e9, 1e9],
    ];
    for (const [text, title, left, right] of moves) {
      appendElement(container, "button", { title, "aria-label": title }, text).onclick = () => {
        const span = this.last - this.first;
        this.zoomTo(this.first + left * span, this.last + right * span);
      };
    }
  }

  listen(zoomable) {
    let anchor = null;
    const on = (type, handler) =>
      this.svg.addEventListener(type, (event) => this.content && handler(this.findNearest(event)));
    on("pointermove", (index) => this.highlight(index, anchor ?? index));
    on("pointerleave", (index) => {
      release(index);
      this.highlight(null);
    });
    const release = (index) => {
      if (anchor !== null && anchor !== index) this.zoomTo(Math.min(anchor, index), Math.max(anchor, index));
      anchor = null;
    };
    if (!zoomable) return;
    on("pointerdown", (index) => (anchor = index));
    on("pointerup", release);
    on("pointercancel", () => (anchor = null));
    on("dblclick", () => this.zoomTo(0, Infinity));
  }

  findNearest(event) {
    const pixel = event.clientX - this.svg.getBoundingClientRect().left;
    const distance = (index) => Math.abs(this.toX(this.content.x[index]) - pixel);
    let best = this.first;
    for (let index = this.first; index <= this.last; index++) if (distance(index) < distance(best)) best = index;
    return best;
  }

  getVisibleRange() {
    let [low, high] = [Infinity, -Infinity];
    for (const part of this.content.layers.flatMap((layer) => layer.parts)) {
      for (const line of [part.y, part.top ?? []]) {
        line.forEach((value, index) => {
          if (value === null || part.start + index < this.first || part.start + index > this.last) return;
          [low, high] = [Math.min(low, value), Math.max(high, value)];
        });
      }
    }
    if (low > high) return [0, 1];
    const margin = Math.max(0.05 * (high - low || Math.abs(high) || 1), 1e-14 * Math.abs(high));
    return [this.content.fromZero ? 0 : low - margin, high + margin];
  }

  draw() {
    this.svg.replaceChildren();
    this.svg.style.display = this.content ? "" : "none";
    if (!this.content) {
      this.legend.textContent = this.reason;
      return;
    }
    const { x, layers, xAxis, yAxis } = this.content;
    const [low, high] = this.content.yRange ?? this.getVisibleRange();
    const yTicks = yAxis.ticks(low, high, 6);
    const left = 12 + 7.5 * Math.max(4, ...yTicks.map(([, label]) => label.length));
    const [right, top, bottom] = [this.svg.clientWidth - 20, 10, this.height - 24];
    const [begin, end] = [x[this.first], x[this.last]];
    this.toX = (value) => left + 6 + (right - left - 12) * (end > begin ? (value - begin) / (end - begin) : 0.5);
    this.toY = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);

    for (const [value, label] of yTicks) {
      const y = this.toY(value);
      appendElement(this.svg, "line", { x1: left, x2: right, y1: y, y2: y, stroke: "var(--border)" });
      appendElement(this.svg, "text", { x: left - 6, y: y + 4, "text-anchor": "end" }, label);
    }
    const xTicks = end > begin ? xAxis.ticks(begin, end, Math.max(3, (right - left) / 75)) : [];
    for (const [value, label] of xTicks.length ? xTicks : [[begin, xAxis.label(begin)]]) {
      const at = this.toX(value);
      appendElement(this.svg, "line", { x1: at, x2: at, y1: bottom, y2: bottom + 5, stroke: "var(--muted)" });
      appendElement(this.svg, "text", { x: at, y: bottom + 19, "text-anchor": "middle" }, label);
    }
    // An inner svg clips what lies outside the zoomed range.
    const viewBox = `${left} 0 ${right - left} ${bottom + 3}`;
    const plot = appendElement(this.svg, "svg", { x: left, width: right - left, height: bottom + 3, viewBox });
    const starts = (this.content.starts ?? []).filter((start) => this.first <= start && start <= this.last);
    // Marks closer than this would only shade the chart.
    for (const start of starts.length * 12 < right - left ? starts : []) {
      const at = this.toX(x[start]);
      appendElement(plot, "line", { x1: at, x2: at, y2: bottom, stroke: "var(--muted)", "stroke-dasharray": "1 3" });
    }
    for (const layer of layers) for (const part of layer.parts) this.drawPart(plot, layer, part);
    this.marker = appendElement(plot, "rect", { height: bottom, fill: "var(--muted)", opacity: 0.35 });
    this.highlight(null);
  }

  drawPart(plot, { colour, opacity, guide }, part) {
    const xOf = (index) => this.toX(this.content.x[part.start + index]);
    const at = (line, shift = 0) => (index) => `${(xOf(index) + shift).toFixed(1)},${this.toY(line[index]).toFixed(1)}`;
    for (const segment of findSegments(part)) {
      const isSinglePoint = segment.length === 1;
      if (part.top) {
        // One step has no width to fill, so it becomes a bar.
        const outline = isSinglePoint
          ? [at(part.y, -3), at(part.y, 3), at(part.top, 3), at(part.top, -3)].map((corner) => corner(segment[0]))
          : [...segment.map(at(part.y)), ...segment.map(at(part.top)).reverse()];
        appendElement(plot, "polygon", { points: outline.join(" "), fill: colour, opacity });
      } else if (isSinglePoint) {
        appendElement(plot, "circle", { cx: xOf(segment[0]), cy: this.toY(part.y[segment[0]]), r: 2.5, fill: colour });
      } else {
        appendElement(plot, "polyline", {
          points: segment.map(at(part.y)).join(" "), fill: "none", stroke: colour,
          "stroke-width": guide ? 1 : 1.6, "stroke-dasharray": guide ? "4 4" : "none", "stroke-linejoin": "round",
        });
      }
    }
  }

  // Marks a position, or the span from an anchor to it, and puts its values in the legend.
  highlight(index, anchor = index) {
    const { x, layers, xAxis, yAxis } = this.content;
    const ends = index === null ? [-9, -9] : [this.toX(x[index]), this.toX(x[anchor])];
    this.marker.setAttribute("x", Math.min(...ends));
    this.marker.setAttribute("width", Math.abs(ends[1] - ends[0]) + 1);
    this.legend.replaceChildren();
    if (index !== null) appendElement(appendElement(this.legend, "span"), "strong", {}, xAxis.label(x[index]));
    for (const { name, colour, opacity, parts } of layers.filter((layer) => !layer.guide).reverse()) {
      const entry = appendElement(this.legend, "span");
      appendElement(entry, "i", { style: `background:${colour};height:${opacity ? 10 : 3}px;opacity:${opacity ?? 1}` });
      const values = parts
        .flatMap((part) => [part.y[index - part.start], part.top?.[index - part.start]])
        .filter((value) => index !== null && value != null);
      entry.append(values.length ? `${name}: ${values.map(yAxis.label).join(" to ")}` : name);
    }
  }
}
