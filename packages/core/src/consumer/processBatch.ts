import { hasCode } from '../errors/CommitbusError';
import { chunk } from '../runtime/collections';
import type { Job } from './Job';

/** How jobs are handled: with a store, or without. Each method throws only when the store or broker is away. */
export interface Strategy {
  /** Handles them all in one call, or gives false and leaves them all as they were. */
  together(jobs: Job[]): Promise<boolean>;
  alone(job: Job): Promise<void>;
  /** Divides what did not go through together into smaller parts, which keep each lane's order. It may settle some. */
  split(jobs: Job[]): Promise<Job[][]>;
}

export async function halve(jobs: Job[]): Promise<Job[][]> {
  return chunk(jobs, Math.ceil(jobs.length / 2));
}

export function isOutage(error: unknown): boolean {
  return hasCode(error, 'STORE_UNAVAILABLE', 'COMMIT_UNKNOWN', 'BROKER_UNAVAILABLE', 'CLOSED');
}

/** Splits a batch that does not go through, until each job that is in the way stands alone. Keeps key order. */
export function processBatch(
  batch: Job[],
  strategy: Strategy,
  postpone: (job: Job, fault: unknown) => void,
): Promise<void> {
  const waitingLanes = new Set<number | undefined>();

  async function run(part: Job[]): Promise<void> {
    for (const job of part) {
      if (job.lane !== undefined && waitingLanes.has(job.lane)) job.retryInMs = 0;
    }
    const jobs = part.filter((job) => job.retryInMs === undefined);
    try {
      if (jobs.length === 1) await strategy.alone(jobs[0] as Job);
      else if (jobs.length > 1 && !(await strategy.together(jobs))) {
        for (const smaller of await strategy.split(jobs)) await run(smaller);
      }
    } catch (fault) {
      for (const job of jobs) postpone(job, fault);
    }
    for (const job of jobs) {
      if (job.retryInMs !== undefined) waitingLanes.add(job.lane);
    }
  }

  return run(batch);
}
