import { formatAge } from '../src/operator/words';
import { byId, shape } from './dom';
import type { History, Series } from './History';

interface Box {
  left: number;
  right: number;
  top: number;
  bottom: number;
}

const PLOT: Box = { left: 42, right: 436, top: 8, bottom: 168 };
const TREND: Box = { left: 1, right: 79, top: 2, bottom: 16 };
const COLOURS = 6;
const compact = new Intl.NumberFormat('en-US', { notation: 'compact' });

function line(times: number[], values: number[], peak: number, { left, right, top, bottom }: Box): SVGElement {
  const end = times.at(-1) ?? 0;
  const span = end - (times[0] ?? 0) || 1;
  const points = times.map((time, index) => [
    right - ((end - time) / span) * (right - left),
    bottom - ((values[index] ?? 0) / peak) * (bottom - top),
  ]);
  // The last point comes twice, so that a single sample shows as a dot.
  return shape('polyline', { points: [...points, points.at(-1)].join(' ') });
}

const peakOf = ({ counts }: Series): number => Math.max(...counts);

export function trend({ times }: History, series: Series): SVGElement {
  return line(times, series.counts, peakOf(series), TREND);
}

/** Draws the deepest series. Each keeps its colour for as long as it is drawn. */
export class Chart {
  readonly colours = new Map<string, number>();

  draw({ times, series }: History): void {
    // Delayed messages are meant to wait, and their number would flatten every other line.
    const backlogs = series.filter(({ latest }) => latest.stage !== 'delayed');
    const drawn = backlogs.sort((a, b) => peakOf(b) - peakOf(a)).slice(0, COLOURS);
    this.#assignColours(drawn.map(({ key }) => key));
    const half = Math.max(2, ...drawn.map(peakOf)) / 2;
    const step = 10 ** Math.floor(Math.log10(half));
    const peak = 2 * Math.ceil(half / step) * step;
    const grid = [0, 0.5, 1].flatMap((share) => {
      const y = PLOT.bottom - share * (PLOT.bottom - PLOT.top);
      return [
        shape('line', { x1: PLOT.left, x2: PLOT.right, y1: y, y2: y }),
        shape('text', { x: PLOT.left - 8, y: y + 4, 'text-anchor': 'end' }, compact.format(share * peak)),
      ];
    });
    const lines = drawn.map(({ key, counts }) =>
      shape('g', { 'data-series': String(this.colours.get(key)) }, line(times, counts, peak, PLOT)),
    );
    const span = formatAge((times.at(-1) ?? 0) - (times[0] ?? 0));
    byId('chart').replaceChildren(
      ...grid,
      ...lines,
      shape('text', { x: PLOT.left, y: PLOT.bottom + 17 }, `${span} ago`),
      shape('text', { x: PLOT.right, y: PLOT.bottom + 17, 'text-anchor': 'end' }, 'now'),
    );
  }

  #assignColours(drawn: string[]): void {
    for (const key of this.colours.keys()) if (!drawn.includes(key)) this.colours.delete(key);
    for (const key of drawn.filter((each) => !this.colours.has(each))) {
      let colour = 0;
      while ([...this.colours.values()].includes(colour)) colour++;
      this.colours.set(key, colour);
    }
  }
}
