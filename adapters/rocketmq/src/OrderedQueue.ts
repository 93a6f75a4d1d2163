import { unavailable } from './errors';
import type { Lease } from './Leases';

const MIN_STALL_MS = 1000;
const MAX_REREAD_PAUSE_MS = 4000;

interface Place {
  readonly offset: number;
  lease: Lease;
  finished: boolean;
}

interface LeaseKeeper {
  ack(lease: Lease): void;
  forget(lease: Lease): void;
}

/**
 * One queue as an ordered member holds it. The broker lends a queue to one attempt, and gives no more of it until that
 * batch is acked, so a stuck message would hold back every key behind it. Repeating the attempt reads the queue again
 * from its oldest unacked message, with what has come since, and replaces the batch and its handles.
 */
export class OrderedQueue {
  attemptId = '';
  readonly #leases: LeaseKeeper;
  /** By offset. */
  #places: Place[] = [];
  #ackedUpTo = -1;
  /** The last offset of the broker's batch. A repeat can be cut short, and end before what we hold. */
  #batchEnd = -1;
  #movedAt = 0;
  #readAt = 0;

  constructor(leases: LeaseKeeper) {
    this.#leases = leases;
  }

  /** Messages that are finished, and wait for an earlier one to be. */
  get finishedCount(): number {
    return this.#places.filter(({ finished }) => finished).length;
  }

  /** Whether it is stuck, and a repeat of at most `batchSize` messages could bring new ones. */
  wantsRepeat(batchSize: number): boolean {
    const pauseMs = Math.min(MAX_REREAD_PAUSE_MS, Math.max(MIN_STALL_MS, this.#readAt - this.#movedAt));
    const due = performance.now() > Math.max(this.#movedAt, this.#readAt) + pauseMs;
    return due && this.#places.length > 0 && this.#places.length < batchSize;
  }

  /** Takes a batch in order, and gives for each message its place if it is new. */
  admit(attemptId: string, batch: { offset: number; lease: Lease }[]): (Place | undefined)[] {
    if (attemptId !== this.attemptId) {
      if (this.#places.length > 0) throw unavailable('RocketMQ took back a queue whose messages were being handled');
      this.attemptId = attemptId;
      this.#ackedUpTo = -1;
    }
    const admitted = batch.map(({ offset, lease }) => {
      const known = this.#places.find((place) => place.offset === offset);
      if (known) {
        this.#leases.forget(known.lease);
        known.lease = lease;
        return undefined;
      }
      // An ack that crossed the repeat had no effect.
      const place = { offset, lease, finished: offset <= this.#ackedUpTo };
      this.#places.push(place);
      return place.finished ? undefined : place;
    });
    this.#places.sort((a, b) => a.offset - b.offset);
    this.#batchEnd = batch.at(-1)?.offset ?? this.#batchEnd;
    this.#readAt = performance.now();
    if (admitted.some(Boolean)) this.#movedAt = this.#readAt;
    this.#ackFinished();
    return admitted;
  }

  finish(place: Place): void {
    place.finished = true;
    this.#movedAt = performance.now();
    this.#ackFinished();
  }

  /**
   * Never past an unfinished message: a restarted broker takes an ack for all before it too. And never the batch's
   * last while later ones run, since that would free the queue for another member.
   */
  #ackFinished(): void {
    const unfinished = this.#places.find(({ finished }) => !finished);
    const limit = unfinished ? Math.min(unfinished.offset, this.#batchEnd) : Number.POSITIVE_INFINITY;
    for (let first = this.#places[0]; first && first.offset < limit; first = this.#places[0]) {
      this.#places.shift();
      this.#ackedUpTo = Math.max(this.#ackedUpTo, first.offset);
      this.#leases.ack(first.lease);
    }
  }
}
