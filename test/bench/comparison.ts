/** One line of the report: ours against a baseline, measured in turns. */
export interface Comparison {
  name: string;
  unit: string;
  lowerIsBetter?: boolean;
  target: number;
  ours(): Promise<number>;
  baseline(): Promise<number>;
}

export interface Result {
  name: string;
  unit: string;
  /** Medians. */
  ours: number;
  baseline: number;
  /** Turned so that higher is better. */
  ratio: number;
  target: number;
  /** The lowest and highest ratio of a single round. */
  spread: [number, number];
}

export function quantile(values: number[], q: number): number {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (sorted.length - 1) * q;
  return ((sorted[Math.floor(at)] ?? Number.NaN) + (sorted[Math.ceil(at)] ?? Number.NaN)) / 2;
}

export async function compare(comparison: Comparison, rounds: number): Promise<Result> {
  const { name, unit, target, lowerIsBetter } = comparison;
  const samples = { ours: [] as number[], baseline: [] as number[] };
  for (let round = 0; round < rounds; round++) {
    const turns = round % 2 === 0 ? (['baseline', 'ours'] as const) : (['ours', 'baseline'] as const);
    for (const side of turns) samples[side].push(await comparison[side]());
  }
  const ratioOf = (ours: number, baseline: number): number => (lowerIsBetter ? baseline / ours : ours / baseline);
  const [ours, baseline] = [quantile(samples.ours, 0.5), quantile(samples.baseline, 0.5)];
  const ratios = samples.ours.map((value, round) => ratioOf(value, samples.baseline[round] as number));
  return {
    name,
    unit,
    ours,
    baseline,
    ratio: ratioOf(ours, baseline),
    target,
    spread: [Math.min(...ratios), Math.max(...ratios)],
  };
}
