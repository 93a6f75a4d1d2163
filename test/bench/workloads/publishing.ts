import { Child } from '../Child';
import type { Parts } from '../contenders/Contender';
import type { Publisher } from './publisher';

/** Each measurement gets a new process. */
export async function inPublisher<T>(work: (child: Child<Publisher>) => Promise<T>): Promise<T> {
  const child = new Child<Publisher>(new URL('./publisher.ts', import.meta.url));
  try {
    return await work(child);
  } finally {
    await child.stop();
  }
}

/** One process fills the store, and another sends it all to the broker. */
export async function drain(
  parts: Parts,
  count: number,
  delay?: number,
): Promise<{ perSecond: number; peakMegabytes: number }> {
  const name = await inPublisher((child) => child.call('fill', parts, count, delay));
  return inPublisher(async (child) => ({
    perSecond: await child.call('drain', parts, name, count),
    peakMegabytes: await child.call('peakMegabytes'),
  }));
}
