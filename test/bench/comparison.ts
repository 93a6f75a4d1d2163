import type { ServiceName } from '../services';
import type { Parts } from './contenders/Contender';

export type Measure = (parts: Parts) => Promise<number>;

/** One line of the report: ours against a baseline, measured in turns. */
export interface Comparison {
  name: string;
  /** Default: RabbitMQ and PostgreSQL. */
  broker?: ServiceName;
  store?: ServiceName | 'sqlite';
  /** Added to each direction of both connections. */
  networkDelayMs?: number;
  /** Default: messages a second. Of any other, less is better. */
  unit?: 'ms' | 'MB' | '% of a core' | 'queries a second';
  target?: number;
  /** Caps the rounds of a long measurement. */
  maxRounds?: number;
  ours: Measure;
  /** A number is a fixed limit. */
  baseline: Measure | number;
}

export interface Result {
  name: string;
  unit: string;
  /** Medians. */
  ours: number;
  baseline: number;
  /** Turned so that higher is better. */
  ratio: number;
  target: number | null;
  /** The lowest and highest ratio of a single round. */
  spread: [number, number];
}

export function quantile(values: number[], q: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * q;
  return ((sorted[Math.floor(at)] ?? Number.NaN) + (sorted[Math.ceil(at)] ?? Number.NaN)) / 2;
}

export async function compare(comparison: Comparison, parts: Parts, rounds: number): Promise<Result> {
  const { name, unit, target = null, maxRounds = rounds } = comparison;
  const samples = { ours: [] as number[], baseline: [] as number[] };
  for (let round = 0; round < Math.min(rounds, maxRounds); round++) {
    for (const side of round % 2 === 0 ? (['baseline', 'ours'] as const) : (['ours', 'baseline'] as const)) {
      const measure = comparison[side];
      samples[side].push(typeof measure === 'number' ? measure : await measure(parts));
    }
  }
  const ratioOf = (ours: number, baseline: number): number => (unit ? baseline / ours : ours / baseline);
  const [ours, baseline] = [quantile(samples.ours, 0.5), quantile(samples.baseline, 0.5)];
  const ratios = samples.ours.map((value, round) => ratioOf(value, samples.baseline[round] as number));
  const spread: Result['spread'] = [Math.min(...ratios), Math.max(...ratios)];
  return { name, unit: unit ?? 'a second', ours, baseline, ratio: ratioOf(ours, baseline), target, spread };
}
