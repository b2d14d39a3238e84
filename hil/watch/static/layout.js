// Where each arm or cell lies on the page.

import { extent } from "./plot.js";

const FLAT_DEG = 0.01, SNAP_DEG = 15, RASTER = 96;
const degrees = (radians) => (radians * 180) / Math.PI;
const layouts = new WeakMap();

/** One or two `names` of axes, and each arm's `places` on them. `folded`: several arms share a place. */
export function layoutOf(arms) {
  if (!layouts.has(arms)) layouts.set(arms, place(arms));
  return layouts.get(arms);
}

export const byIndex = (size) => ({ names: ["Arm"], places: Array.from({ length: size }, (_, arm) => [arm]) });

function place({ kind, points, size }) {
  if (kind === "indexed") return byIndex(Math.min(size, 1 << 16));
  const folded = kind === "orientations" || (kind === "phases" && points[0].length > 2);
  const snap = (angle) => (folded ? Math.round(angle / SNAP_DEG) * SNAP_DEG : Number(angle.toFixed(2)));
  let names = ["Azimuth (°)", "Elevation (°)"], places;
  if (kind === "phases") {
    names = ["Phase 1 (°)", "Phase 2 (°)"].slice(0, points[0].length);
    places = points.map((point) => point.slice(0, 2).map((phase) => ((snap(degrees(phase)) % 360) + 360) % 360));
  } else {
    places = (kind === "orientations" ? points.map(boresight) : points).map(([x, y, z]) =>
      [Math.atan2(y, x), Math.atan2(z, Math.hypot(x, y))].map((angle) => snap(degrees(angle))),
    );
  }
  const varying = [...names.keys()].filter((axis) =>
    places.some((at) => Math.abs(at[axis] - places[0][axis]) > FLAT_DEG),
  );
  if (!varying.length || (folded && varying.length < 2)) return byIndex(size);
  const pick = (all) => varying.map((axis) => all[axis]);
  return { names: pick(names), places: places.map(pick), folded };
}

const boresight = ([x, y, z, w]) => [1 - 2 * (y * y + z * z), 2 * (x * y + z * w), 2 * (x * z - y * w)];

/** For a map: its `ranges`, the `groups` of arms that share a place, and the group `nearest` each pixel or -1. */
export function rasterOf(layout) {
  if (layout.raster) return layout.raster;
  const byPlace = new Map();
  layout.places.forEach((at, arm) => (byPlace.get(`${at}`) ?? byPlace.set(`${at}`, []).get(`${at}`)).push(arm));
  const groups = [...byPlace.values()], sites = groups.map(([arm]) => layout.places[arm]);
  const counts = [0, 1].map((axis) => new Set(sites.map((at) => at[axis])).size);
  const onGrid = counts[0] * counts[1] <= 2 * sites.length;
  const across = counts.map((count) => (onGrid ? count : Math.max(Math.sqrt(sites.length), 2)));
  const ranges = across.map((count, axis) => extent(sites.map((at) => at[axis]), 0.5 / (count - 1)));
  const nearest = new Int32Array(RASTER * RASTER).fill(-1), distances = new Float32Array(RASTER * RASTER).fill(Infinity);
  const reach = (1.3 * RASTER) / Math.min(...across);
  const near = (centre) => [Math.max(Math.ceil(centre - reach), 0), Math.min(centre + reach, RASTER - 1)];
  sites.forEach((at, group) => {
    const [x, y] = ranges.map(([low, high], axis) => (RASTER * (at[axis] - low)) / (high - low) - 0.5);
    const [[left, right], [bottom, top]] = [near(x), near(y)];
    for (let up = bottom; up <= top; up++) {
      for (let column = left; column <= right; column++) {
        const pixel = (RASTER - 1 - up) * RASTER + column, distance = Math.hypot(column - x, up - y);
        if (distance <= reach && distance < distances[pixel]) [distances[pixel], nearest[pixel]] = [distance, group];
      }
    }
  });
  return (layout.raster = { ranges, groups, nearest, size: RASTER });
}

/** A surface's own rows and columns if its cells lie on a grid; otherwise nearly a square. */
export function gridOf({ elements, positions }) {
  const [columns, rows] = [1, 2].map((axis) => new Set(positions?.map((at) => at[axis])).size);
  if (rows * columns === elements) return { rows, columns };
  const side = Math.ceil(Math.sqrt(elements));
  return { rows: Math.ceil(elements / side), columns: side };
}
