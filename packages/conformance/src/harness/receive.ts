import { show } from './checks';
import type { Scene } from './Scene';

/** Waits until `seen` gives every one of `ids`. */
export async function receive(
  scene: Scene,
  seen: () => readonly string[] | Promise<readonly string[]>,
  ids: readonly string[],
): Promise<void> {
  let missing = ids;
  // Patience is for each step forward, so that a slow machine can take its time over many messages.
  while (missing.length > 0) {
    const before = missing;
    await scene.until(`${before.length} of ${ids.length} messages to arrive: ${show(before)}`, async () => {
      const arrived = new Set(await seen());
      missing = before.filter((id) => !arrived.has(id));
      return missing.length < before.length;
    });
    if (missing.length > 0) await scene.sleep(20);
  }
}
