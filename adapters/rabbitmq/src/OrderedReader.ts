import type { ConsumeRequest } from '@commitbus/core';
import { Lane } from './Lane';
import type { Link } from './Link';
import { LANE_COUNT, membersQueue, queuesOf } from './names';
import { QueueReader } from './QueueReader';

const BALANCE_MS = 500;

/**
 * One member of an ordered group. Left alone, the broker gives every lane to the oldest member. So a member that owns
 * more than its share leaves the rest, which pass down the line until one has room. No lane is ever without a taker.
 */
export class OrderedReader {
  readonly #membership: QueueReader;
  readonly #lanes: Lane[];
  readonly #window: number;
  #share: number;
  #timer: NodeJS.Timeout | undefined;
  #balancing = false;

  constructor(link: Link, request: ConsumeRequest) {
    this.#membership = new QueueReader(link, membersQueue(request.topic, request.group), 1, {
      deliver: (stray) => stray.ack(),
      lost: (error) => request.lost(error),
    });
    this.#window = request.window;
    this.#share = request.window;
    this.#lanes = queuesOf(request.topic, request.group).map(
      (queue) =>
        new Lane(link, queue, {
          deliver: (delivery) => request.deliver(delivery),
          lost: (error) => request.lost(error),
          claimed: () => void this.#balance(),
          share: () => this.#share,
        }),
    );
  }

  async start(): Promise<void> {
    this.#timer = setInterval(() => void this.#balance(), BALANCE_MS).unref();
    await this.#membership.start();
    await Promise.all(this.#lanes.map((lane) => lane.join()));
  }

  async close(): Promise<void> {
    clearInterval(this.#timer);
    await Promise.all([this.#membership, ...this.#lanes].map((part) => part.close()));
  }

  /** Those in use come first, so that a new claim is the first to go. */
  #owned(): Lane[] {
    return (['kept', 'claimed'] as const).flatMap((state) => this.#lanes.filter((lane) => lane.state === state));
  }

  async #balance(): Promise<void> {
    if (this.#balancing || this.#owned().length === 0) return;
    this.#balancing = true;
    // If the channel has failed, its reader reports that.
    const members = await this.#membership.consumerCount().catch(() => 1);
    this.#balancing = false;
    const owned = this.#owned();
    const kept = owned.splice(0, Math.ceil(LANE_COUNT / Math.max(1, members)));
    // A share each, so that one slow key cannot take the window from the other lanes.
    this.#share = Math.min(this.#window, Math.ceil((2 * this.#window) / Math.max(1, kept.length)));
    for (const lane of owned) lane.leave();
    for (const lane of kept) if (lane.state !== 'closed') lane.keep();
  }
}
