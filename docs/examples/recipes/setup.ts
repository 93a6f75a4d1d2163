import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { loadBroker } from '@commitbus/core';

/** One object, so that buses share the broker even when it is in memory. */
export const broker = await loadBroker(process.env.BROKER_URL ?? 'sqlite::memory:');
export const redisUrl = process.env.REDIS_URL ?? 'redis://localhost';

const run = randomUUID().slice(0, 8);

/** Keeps each run apart from what earlier ones left on the servers. */
export const named = (name: string): string => `${name}-${run}`;

export async function until(condition: () => boolean | Promise<boolean>): Promise<void> {
  for (const giveUpAt = Date.now() + 90_000; !(await condition()); await sleep(50)) {
    if (Date.now() > giveUpAt) throw new Error(`Never came true: ${condition}`);
  }
}
