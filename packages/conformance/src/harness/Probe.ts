import { randomUUID } from 'node:crypto';
import type { Bus, Handler, Message, PublishOptions, Subscription, Transaction, Untyped } from '@commitbus/core';
import { sameItems } from './checks';
import { receive } from './receive';
import type { Scene } from './Scene';

const SENTINEL = 'sentinel-';

export type ProbeHandler = Handler<Untyped, Transaction<Untyped>>;

/** One member of a group, which remembers what it was given. */
export class Probe {
  /** Every call of the handler, as it began. */
  readonly calls: { message: Message; atMs: number }[] = [];
  /** The messages whose handler returned, in that order. */
  readonly handled: Message[] = [];
  subscription!: Subscription;
  readonly #sentinels = new Set<string>();

  constructor(
    private readonly scene: Scene,
    private readonly bus: Bus,
    readonly topic: string,
    readonly group: string,
    private readonly handler?: ProbeHandler,
  ) {}

  readonly handle: ProbeHandler = async (message, tx) => {
    if (message.id.startsWith(SENTINEL)) {
      this.#sentinels.add(message.id);
      return;
    }
    this.calls.push({ message, atMs: Date.now() });
    await this.handler?.(message, tx);
    this.handled.push(message);
  };

  /** Each handled id, in the order of its first success. */
  get ids(): string[] {
    return [...new Set(this.handled.map(({ id }) => id))];
  }

  attemptsAt(id: string): number[] {
    return this.calls.flatMap(({ message }) => (message.id === id ? message.attempt : []));
  }

  async message(id: string): Promise<Message> {
    await this.receives([id]);
    return this.handled.find((message) => message.id === id) as Message;
  }

  receives(ids: readonly string[]): Promise<void> {
    return receive(this.scene, () => this.ids, ids);
  }

  /** Fails unless these ids are handled, and no other is by the time a sentinel has come through. */
  async receivesOnly(ids: readonly string[], sentinel?: PublishOptions): Promise<void> {
    await this.receives(ids);
    await this.drained(sentinel);
    sameItems(`What group ${this.group} handled`, this.ids, ids);
  }

  /** Sends a sentinel after all that this bus has published, and waits for it. The group must have no other member. */
  async drained(options?: PublishOptions): Promise<void> {
    const { scene, bus, topic, group } = this;
    if (scene.hasStore) {
      const unsent = { stage: 'outbox', state: 'waiting', topic } as const;
      await scene.until('the outbox to empty', async () => (await bus.records.count(unsent)) === 0);
    }
    const id = `${SENTINEL}${randomUUID()}`;
    await bus.publish(topic, null, { ...options, id });
    await scene.until(`a sentinel to reach group ${group}`, () => this.#sentinels.has(id));
    await scene.until(`group ${group} to ack all it has`, async () => {
      const { subscriptions } = await bus.status();
      return subscriptions.every((each) => each.topic !== topic || each.group !== group || each.inFlight === 0);
    });
  }
}
