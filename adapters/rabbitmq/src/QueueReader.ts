import { CommitbusError, type Delivery, quote } from '@commitbus/core';
import type { Channel, Message } from 'amqplib';
import { brokerError } from './errors';
import { closeChannel, type Link } from './Link';
import { readMessage } from './wire';

export interface ReaderEvents {
  deliver(delivery: Delivery): void;
  lost(error: CommitbusError): void;
}

/** One consumer on a channel of its own. Closing the channel hands its unacked messages back in one step, in order. */
export class QueueReader {
  readonly #link: Link;
  readonly #queue: string;
  readonly #prefetch: number;
  readonly #events: ReaderEvents;
  /** Delivery tags, ascending. */
  readonly #unacked = new Set<number>();
  #finished: Message[] = [];
  #channel: Channel | undefined;
  #consuming = false;
  #ended = false;

  constructor(link: Link, queue: string, prefetch: number, events: ReaderEvents) {
    this.#link = link;
    this.#queue = queue;
    this.#prefetch = prefetch;
    this.#events = events;
  }

  async start(): Promise<void> {
    try {
      const channel = await this.#link.channel((error) => this.#lose(this.#failure(error)));
      this.#channel = channel;
      if (this.#ended) return await closeChannel(channel);
      await channel.prefetch(this.#prefetch);
      await channel.consume(this.#queue, (message) => this.#receive(message));
      this.#consuming = true;
    } catch (error) {
      throw this.#failure(error);
    }
  }

  async consumerCount(): Promise<number> {
    return (await this.#channel?.checkQueue(this.#queue))?.consumerCount ?? 0;
  }

  /** Never cancels first: on 3.10 that starts the next consumer while this one still holds earlier messages. */
  async close(): Promise<void> {
    this.#flushAcks();
    this.#ended = true;
    if (this.#channel) await closeChannel(this.#channel);
  }

  #failure(error: unknown): CommitbusError {
    return brokerError(error, `Cannot read the RabbitMQ queue ${quote(this.#queue)}`);
  }

  #lose(error: CommitbusError): void {
    if (this.#ended) return;
    this.#ended = true;
    if (this.#consuming) this.#events.lost(error);
  }

  #receive(message: Message | null): void {
    if (this.#ended) return;
    this.#consuming = true;
    if (!message) {
      const text = `RabbitMQ cancelled the consumer of queue ${quote(this.#queue)}, which was deleted or has failed`;
      this.#lose(new CommitbusError('BROKER_UNAVAILABLE', text));
      return;
    }
    this.#unacked.add(message.fields.deliveryTag);
    const ended = (): boolean => this.#ended;
    this.#events.deliver({
      ...readMessage(message),
      get revoked(): boolean {
        return ended();
      },
      ack: () => this.#ack(message),
    });
  }

  #ack(message: Message): void {
    if (this.#ended || !this.#unacked.delete(message.fields.deliveryTag)) return;
    if (this.#finished.push(message) === 1) setImmediate(() => this.#flushAcks());
  }

  /** One ack covers all that came before the oldest unfinished message; each later one needs its own. */
  #flushAcks(): void {
    const finished = this.#finished;
    this.#finished = [];
    if (this.#ended) return;
    const [oldestUnfinished = Number.POSITIVE_INFINITY] = this.#unacked;
    let prefixEnd: Message | undefined;
    try {
      for (const message of finished) {
        const tag = message.fields.deliveryTag;
        if (tag > oldestUnfinished) this.#channel?.ack(message);
        else if (tag > (prefixEnd?.fields.deliveryTag ?? 0)) prefixEnd = message;
      }
      if (prefixEnd) this.#channel?.ack(prefixEnd, true);
    } catch (error) {
      this.#lose(this.#failure(error));
    }
  }
}
