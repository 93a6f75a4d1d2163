// A delay topic's partitions are rungs. Every message stays on a rung equally long, so each rung's head is the next to
// leave it, and nothing waits behind a longer delay. The rungs are a stored format.

const DAY_MS = 86_400_000;
export const RUNGS = 20;
/** The stay on rung 1, which doubles with each rung. Rung 0 holds what is left below it. */
export const STEP_MS = 250;
export const MAX_DELAY_MS = 14 * DAY_MS;
/** A message that nobody forwards is kept for a week after it is due, as Kafka keeps any other. */
export const DELAY_RETENTION_MS = MAX_DELAY_MS + 7 * DAY_MS;

/** Where a message waits next, and until when. Nowhere once it is due. */
export function nextStay(dueAt: number, now: number): { rung: number; readyAt: number } | undefined {
  const leftMs = dueAt - now;
  if (!(leftMs > 0)) return undefined;
  if (leftMs < STEP_MS) return { rung: 0, readyAt: dueAt };
  const rung = Math.min(RUNGS - 1, 1 + Math.floor(Math.log2(Math.floor(leftMs / STEP_MS))));
  return { rung, readyAt: now + STEP_MS * 2 ** (rung - 1) };
}
