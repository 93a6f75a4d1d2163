import type { BrokerTopic } from '@commitbus/core';
import type { Channel, Options } from 'amqplib';
import { destinationOf, type Route, rungName } from './names';

// A delay is a binary number of ticks. Rung n holds a message for 2^(n-1) ticks if that digit is 1, and else passes it
// down. Rung 0 hands it to the topic. All messages in a queue wait equally long, so none is behind one due later.

export const TICK_MS = 250;
export const RUNG_COUNT = 25;
export const MAX_DELAY_MS = 45 * 24 * 60 * 60 * 1000;

/** The broker rounds its clock down to milliseconds, which the extra one makes up for. */
export function holdMs(rung: number): number {
  return (rung === 0 ? 0 : TICK_MS * 2 ** (rung - 1)) + 1;
}

/** Indexed by rung. The last is the rung to start from. */
export function digitsOf(delayMs: number): string[] {
  return ['1', ...[...Math.max(1, Math.ceil(delayMs / TICK_MS)).toString(2)].reverse()];
}

export function delayRoute(topic: BrokerTopic, delayMs: number): Route {
  const digits = digitsOf(delayMs);
  return { exchange: rungName(topic, digits.length - 1), routingKey: digits.join('.') };
}

export function rungQueue(topic: BrokerTopic, rung: number): Options.AssertQueue {
  const { exchange, routingKey } = destinationOf(topic);
  return {
    messageTtl: holdMs(rung),
    deadLetterExchange: rung === 0 ? exchange : rungName(topic, rung - 1),
    deadLetterRoutingKey: rung === 0 ? routingKey : undefined,
    // Without reject-publish, the broker silently falls back to at-most-once.
    arguments: { 'x-queue-type': 'quorum', 'x-dead-letter-strategy': 'at-least-once', 'x-overflow': 'reject-publish' },
  };
}

/** Both digits are bound, with no fallback, so a missing queue stops a message rather than letting it skip the wait. */
export async function bindRung(channel: Channel, topic: BrokerTopic, rung: number): Promise<void> {
  const name = rungName(topic, rung);
  const lowerDigits = '*.'.repeat(rung);
  await channel.assertExchange(name, 'topic');
  await channel.bindQueue(name, name, `${lowerDigits}1.#`);
  if (rung > 0) await channel.bindExchange(rungName(topic, rung - 1), name, `${lowerDigits}0.#`);
}
