import { ensure } from './checks';
import type { Scene } from './Scene';
import type { WorkerProcess } from './WorkerProcess';

/** Starts one worker after another, until the message that kills them is a dead letter. */
export async function restartUntilDead(
  t: Scene,
  start: () => Promise<WorkerProcess>,
  isDead: () => Promise<boolean>,
): Promise<void> {
  for (let deaths = 0; !(await isDead()); deaths++) {
    ensure(deaths < 6, `The message has killed ${deaths} processes, and is still no dead letter`);
    const worker = await start();
    await t.until('a death or a dead letter', async () => worker.exited || (await isDead()));
  }
}
