import { setTimeout as sleep } from 'node:timers/promises';

/** Gives whether the condition came to hold in time. */
export async function until(holds: () => boolean, timeoutMs = Number.POSITIVE_INFINITY): Promise<boolean> {
  const deadline = performance.now() + timeoutMs;
  while (!holds() && performance.now() < deadline) await sleep(20);
  return holds();
}
