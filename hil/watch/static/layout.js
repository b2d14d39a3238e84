// Where each arm lies on the page. The server has decoded the arms into angles.

import { extent } from "./plot.js";

const RASTER = 96;

export const byIndex = (size) => ({ names: ["Arm"], places: Array.from({ length: size }, (_, arm) => [arm]) });

/** One or two `names` of axes, and each arm's `places` on them. `folded`: several arms share a place. */
export const layoutOf = (arms) => (arms.places ? arms : Object.assign(arms, byIndex(Math.min(arms.size, 1 << 16))));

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
