import type { Scene } from './harness/Scene';
import type { Need } from './needs';

export const PROMISES = [
  'atomic',
  'no-loss',
  'effect-once',
  'key-order',
  'on-time',
  'isolated',
  'intact',
  'self-healing',
] as const;

export type PromiseName = (typeof PROMISES)[number];

export interface CaseInfo {
  /** Unique in the suite. */
  name: string;
  promise: PromiseName;
  needs: readonly Need[];
}

/** A case that needs neither `store` nor `storeless` runs with the target's store if it has one. */
export interface Check {
  name: string;
  needs?: Need[];
  /** `early` is for a case that mostly waits out a lease; `last` for one that judges the whole run. */
  schedule?: 'early' | 'last';
  run(scene: Scene): Promise<void>;
}

export type Case = CaseInfo & Omit<Check, 'needs'>;

export function titleOf({ promise, name }: Pick<CaseInfo, 'promise' | 'name'>): string {
  return `${promise}: ${name}`;
}
