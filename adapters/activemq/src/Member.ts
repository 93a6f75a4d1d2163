import type { ConsumeRequest } from '@commitbus/core';
import { Lane } from './Lane';
import type { Link, Subscription } from './Link';
import { LANES } from './wire';

/**
 * The same for every member. The broker puts what a subscription leaves unacked behind what an earlier one left, so
 * order holds only if the heir of a lane has room for all of it at once. That is also why each lane has its own.
 */
const ORDERED_PREFETCH = 64;
const NO_LANE = `JMSXGroupID IS NULL OR JMSXGroupID NOT IN (${LANES.map((lane) => `'${lane}'`).join(', ')})`;

/** One member of a group. The broker never moves a lane by itself, so each member hands over what exceeds its share. */
export class Member {
  readonly queue: string;
  readonly lost: ConsumeRequest['lost'];
  readonly #link: Link;
  readonly #lanes: Lane[];
  /** Takes messages with no key, and other clients' message groups. */
  readonly #rest: Lane;
  #census: Subscription | undefined;
  #share = LANES.length;

  constructor(link: Link, queue: string, request: ConsumeRequest) {
    const { group, window } = request;
    const common = { link, queue, request };
    const prefetch = group.ordered ? ORDERED_PREFETCH : Math.ceil(window / 2);
    const arriving = (): void => this.#balance();
    this.queue = queue;
    this.lost = request.lost;
    this.#link = link;
    this.#lanes = LANES.map((lane) => new Lane({ ...common, selector: `JMSXGroupID = '${lane}'`, prefetch, arriving }));
    this.#rest = new Lane({ ...common, selector: NO_LANE, prefetch: window, arriving() {} });
  }

  async start(): Promise<void> {
    const lanes = [...this.#lanes, this.#rest];
    const starting = lanes.map((lane) => lane.start());
    const destination = `/topic/ActiveMQ.Advisory.Consumer.Queue.${this.queue}`;
    this.#census = this.#link.watch(destination, ({ headers }) => {
      const members = Math.round(Number(headers.consumerCount) / lanes.length) || 1;
      this.#share = Math.ceil(LANES.length / members);
      this.#balance();
    });
    await Promise.all([...starting, this.#census.ready]);
  }

  async close(): Promise<void> {
    await Promise.all([this.#census, ...this.#lanes, this.#rest].map((part) => part?.close()));
  }

  #balance(): void {
    if (this.#share === LANES.length) return;
    const owned = this.#lanes.filter((lane) => lane.owned);
    let excess = owned.length - this.#share;
    if (excess <= 0) return;
    for (const lane of owned.sort((a, b) => a.unacked - b.unacked)) {
      if (excess > 0 && lane.handOver()) excess--;
    }
  }
}
