import type { PromiseName } from './Case';
import type { Need } from './needs';

export interface CaseResult {
  name: string;
  promise: PromiseName;
  status: 'passed' | 'failed' | 'not-run';
  /** Why it failed or did not run; null if it passed. */
  reason: string | null;
  /** The needs that kept it from running. */
  missing: Need[];
  durationMs: number;
}

export interface Report {
  broker: string;
  store: string | null;
  /** Starts the name of every topic, group, bus and table that the run made. */
  prefix: string;
  /** The needs that the target does not meet. */
  lacks: Need[];
  cases: CaseResult[];
  /** What could not be deleted, and why. */
  leftovers: string[];
}
