// Axes, marks and colours on a canvas. The colours are those of the report.

export const INK = "#1f2933", MUTED = "#616e7c", RULE = "#e4e7eb", BAD = "#b42318", NO_VALUE = "#b8c0c9";
const COLOURS = [
  "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
  "#332288", "#882255", "#117733", "#999933", "#aa4499", "#333333",
];
export const VIRIDIS = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]];
export const ORANGES = [[255, 245, 235], [253, 174, 107], [217, 72, 1], [110, 35, 4]];

export const colourOf = (policy) => COLOURS[policy % COLOURS.length];
export const isNumber = Number.isFinite;
export const fixed = (value, digits = 1) => (isNumber(value) ? value.toFixed(digits) : "–");
export const whole = (value) => value.toLocaleString("en");
export const css = (rgb) => `rgb(${rgb.map(Math.round)})`;

export function shade(ramp, value, [low, high]) {
  const at = Math.min(Math.max((value - low) / (high - low), 0), 1) * (ramp.length - 1);
  const index = Math.min(Math.floor(at), ramp.length - 2);
  return ramp[index].map((part, channel) => part + (at - index) * (ramp[index + 1][channel] - part));
}

/** The range of the numbers among `values`, widened by a share of itself. Never empty. */
export function extent(values, margin = 0) {
  let low = Infinity, high = -Infinity;
  for (const value of values) {
    if (isNumber(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  if (low > high) return [0, 1];
  const extra = high - low > 1e-6 * (1 + Math.abs(high)) ? margin * (high - low) : 0.5 + 1e-6 * Math.abs(high);
  return [low - extra, high + extra];
}

function ticks(range, count, factors = [1, 2, 5, 10]) {
  const [low, high] = extent(range);
  const rough = (high - low) / Math.max(count, 3), decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * (factors.find((factor) => factor * decade >= rough) ?? 10);
  const first = Math.ceil(low / step - 1e-9), length = Math.floor(high / step + 1e-9) - first + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)) || 0);
}

/** A cleared canvas, addressed in CSS pixels. */
export class Figure {
  constructor(canvas) {
    [this.width, this.height] = [canvas.clientWidth, canvas.clientHeight];
    const [wide, high] = [this.width, this.height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== wide || canvas.height !== high) [canvas.width, canvas.height] = [wide, high];
    this.context = canvas.getContext("2d");
    this.context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    this.context.clearRect(0, 0, this.width, this.height);
    Object.assign(this.context, { font: "11px system-ui, sans-serif", textBaseline: "middle", lineJoin: "round" });
  }

  text(text, x, y, align = "center", colour = MUTED) {
    Object.assign(this.context, { textAlign: align, fillStyle: colour }).fillText(text, x, y);
  }

  line(points, colour, width = 1) {
    this.#trace(points);
    Object.assign(this.context, { strokeStyle: colour, lineWidth: width }).stroke();
  }

  area(points, colour) {
    this.#trace(points);
    Object.assign(this.context, { fillStyle: colour }).fill();
  }

  box(x, y, width, height, colour) {
    Object.assign(this.context, { fillStyle: colour }).fillRect(x, y, width, height);
  }

  dot([x, y], radius, colour, rim) {
    this.context.beginPath();
    this.context.arc(x, y, radius, 0, 2 * Math.PI);
    if (colour) Object.assign(this.context, { fillStyle: colour }).fill();
    if (rim) Object.assign(this.context, { strokeStyle: rim, lineWidth: 2 }).stroke();
  }

  /** A colour bar whose top right corner is at `right`, after its name. */
  colourBar(ramp, range, name, right) {
    const [low, high] = range.map((value) => fixed(value)), room = (text) => this.context.measureText(text).width + 4;
    const end = right - room(high), start = end - 44;
    for (let x = 0; x < 44; x++) this.box(start + x, 2, 1.5, 9, css(shade(ramp, x, [0, 43])));
    this.text(high, right, 7, "right");
    this.text(`${name}  ${low}`, start - 4, 7, "right");
  }

  #trace(points) {
    this.context.beginPath();
    for (const [x, y] of points) this.context.lineTo(x, y);
  }
}

/** Axes in a part of a figure, from `from` to `to` across it. With `square`, a unit is as long on both. */
export class Axes {
  constructor(figure, { x, y, xName, yName, square = false, yInDegrees = yName.includes("°"), from = 0, to = figure.width }) {
    Object.assign(this, { left: from + 36, right: to - 8, top: 20, bottom: figure.height - 32 });
    Object.assign(this, { width: this.right - this.left, height: this.bottom - this.top });
    if (square) {
      const unit = Math.max((x[1] - x[0]) / this.width, (y[1] - y[0]) / this.height);
      const about = ([low, high], pixels) => [-1, 1].map((side) => (low + high + side * unit * pixels) / 2);
      [x, y] = [about(x, this.width), about(y, this.height)];
    }
    this.x = (value) => this.left + ((value - x[0]) / (x[1] - x[0])) * this.width;
    this.y = (value) => this.bottom - ((value - y[0]) / (y[1] - y[0])) * this.height;
    this.at = ([across, up]) => [this.x(across), this.y(up)];
    const marks = (range, count, name, inDegrees = name.includes("°")) =>
      ticks(range, count, inDegrees ? [1, 1.5, 3, 4.5, 6, 9] : undefined).filter(
        (tick) => !["TTI", "Arm", "Steps ago"].includes(name) || Number.isInteger(tick),
      );
    for (const tick of marks(x, this.width / 55, xName)) {
      figure.line([[this.x(tick), this.top], [this.x(tick), this.bottom]], RULE);
      figure.text(whole(tick), Math.min(this.x(tick), to - 3 * whole(tick).length), this.bottom + 10);
    }
    for (const tick of marks(y, this.height / 26, yName, yInDegrees)) {
      figure.line([[this.left, this.y(tick)], [this.right, this.y(tick)]], RULE);
      figure.text(whole(tick), this.left - 5, this.y(tick), "right");
    }
    figure.text(xName, (this.left + this.right) / 2, figure.height - 7);
    figure.text(yName, from, 7, "left");
  }
}
