import type { RecordGroup } from '@commitbus/core';

const MAX_SAMPLES = 300;

export interface Series {
  key: string;
  /** As last sampled. One that has drained stays, with a count of 0, for as long as its line shows anything. */
  latest: RecordGroup;
  /** One for each of the history's times. */
  counts: number[];
}

function keyOf({ topic, group, stage, state }: RecordGroup): string {
  return JSON.stringify([topic, group, stage, state]);
}

/** The latest samples. */
export class History {
  readonly times: number[] = [];
  readonly #series = new Map<string, Series>();

  get series(): Series[] {
    return [...this.#series.values()].sort((a, b) => (a.key < b.key ? -1 : 1));
  }

  add(time: number, breakdown: RecordGroup[]): void {
    const sampled = new Map(breakdown.map((group) => [keyOf(group), group]));
    for (const [key, latest] of sampled) {
      if (!this.#series.has(key)) this.#series.set(key, { key, latest, counts: this.times.map(() => 0) });
    }
    this.times.push(time);
    const full = this.times.length > MAX_SAMPLES;
    if (full) this.times.shift();
    for (const [key, series] of this.#series) {
      series.latest = sampled.get(key) ?? { ...series.latest, count: 0, error: undefined };
      series.counts.push(series.latest.count);
      if (full) series.counts.shift();
      if (!series.counts.some(Boolean)) this.#series.delete(key);
    }
  }
}
