import type { Cursor } from './Cursor';

const FIRST_PATIENCE_MS = 2000;

/**
 * Holds back the deliveries of a partition that another member is to get, until nothing of it is in flight. If a slow
 * message prevents that, the other keys go on until it has finished, and the next try waits twice as long.
 */
export class Handover {
  readonly #cursor: Cursor;
  #patienceMs = FIRST_PATIENCE_MS;
  #since = performance.now();
  #blocker: number | undefined;

  constructor(cursor: Cursor) {
    this.#cursor = cursor;
  }

  holdsBack(): boolean {
    const { finishedTo, inFlight } = this.#cursor;
    if (inFlight === 0) return true;
    if (this.#blocker === undefined) {
      if (performance.now() - this.#since > this.#patienceMs) this.#blocker = finishedTo;
    } else if (finishedTo > this.#blocker) {
      this.#blocker = undefined;
      this.#since = performance.now();
      this.#patienceMs *= 2;
    }
    return this.#blocker === undefined;
  }
}
