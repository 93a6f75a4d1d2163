import type { ConsumeRequest } from '@commitbus/core';
import type { Link, Subscription } from './Link';
import type { Frame } from './stompitClient';
import { readMessage, SEED_HEADER } from './wire';

/** A hand-over is given up when no handler has finished for this long, so that a stuck key stalls no other. */
const STALL_MS = 3000;
/** After a failed hand-over, or one that came straight back, the lane works for at least this long. */
const REST_MS = { stalled: 15_000, handedOver: 1000 };

interface LaneSetup {
  link: Link;
  queue: string;
  selector: string;
  prefetch: number;
  request: ConsumeRequest;
  /** Called before each delivery, which `handOver` can still hold back. */
  arriving(): void;
}

/** One subscription to a part of a queue. The broker sends a message group to one subscription until that ends. */
export class Lane {
  readonly #setup: LaneSetup;
  #subscription: Subscription | undefined;
  /** These two are of the present subscription. */
  #chosen = false;
  #delivered = 0;
  #unacked = 0;
  #handOver: { held: Frame[]; timer: NodeJS.Timeout } | undefined;
  #restsUntil = 0;

  constructor(setup: LaneSetup) {
    this.#setup = setup;
  }

  /** Whether the broker has chosen this member for the lane, and it means to keep it. */
  get owned(): boolean {
    return this.#chosen && !this.#handOver;
  }

  get unacked(): number {
    return this.#unacked;
  }

  start(): Promise<void> {
    const { link, queue, selector, prefetch } = this.#setup;
    const headers = { destination: `/queue/${queue}`, selector, ack: 'client-individual' };
    this.#chosen = false;
    this.#delivered = 0;
    this.#subscription = link.subscribe({ ...headers, 'activemq.prefetchSize': prefetch }, (frame) => {
      this.#chosen = true;
      this.#setup.arriving();
      if (this.#handOver) this.#handOver.held.push(frame);
      else this.#deliver(frame);
    });
    return this.#subscription.ready;
  }

  /** Lets the running messages finish, and then queues up behind the other members. Gives whether it has begun. */
  handOver(): boolean {
    if (performance.now() < this.#restsUntil) return false;
    // An idle lane has no ack to wait for, but a frame that is just arriving must be held first.
    const idle = this.#unacked === 0;
    this.#handOver = {
      held: [],
      timer: setTimeout(() => (idle ? this.#rejoin() : this.#resume()), idle ? 0 : STALL_MS),
    };
    return true;
  }

  async close(): Promise<void> {
    const subscription = this.#subscription;
    this.#subscription = undefined;
    this.#endHandOver();
    await subscription?.close();
  }

  #deliver(frame: Frame): void {
    const { link, request, prefetch } = this.#setup;
    let acked = false;
    const ack = (): void => {
      if (acked || !this.#subscription) return;
      acked = true;
      link.write('ACK', { id: frame.headers.ack });
      this.#unacked--;
      if (this.#handOver && this.#unacked === 0) this.#rejoin();
      else this.#handOver?.timer.refresh();
    };
    this.#unacked++;
    this.#delivered++;
    if (SEED_HEADER in frame.headers) {
      ack();
      return;
    }
    const message = readMessage(frame);
    // A restarted broker has forgotten what it delivered. That can only be what comes first.
    const unsure = this.#delivered <= prefetch && Number(frame.headers.timestamp) < link.brokerStartedAt;
    request.deliver({ ...message, redelivered: message.redelivered || unsure, ack });
  }

  #rejoin(): void {
    this.#restsUntil = performance.now() + REST_MS.handedOver;
    void this.close();
    this.start().catch(this.#setup.request.lost);
  }

  #resume(): void {
    this.#restsUntil = performance.now() + REST_MS.stalled;
    for (const frame of this.#endHandOver()) this.#deliver(frame);
  }

  #endHandOver(): Frame[] {
    const { held = [], timer } = this.#handOver ?? {};
    clearTimeout(timer);
    this.#handOver = undefined;
    return held;
  }
}
