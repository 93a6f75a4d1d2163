import type { BrokerConnection, BrokerGroup, BrokerTopic, Delivery, OutgoingMessage } from '@commitbus/core';
import { type RabbitmqOptions, rabbitmq } from '@commitbus/rabbitmq';
import { connect as connectRaw } from 'amqplib';
import { onTestFinished, vi } from 'vitest';

let sequence = 0;

export const newTopic = (): BrokerTopic => ({ name: `topic-${sequence++}` });
export const plain: BrokerGroup = { name: 'plain', ordered: false };
export const ordered: BrokerGroup = { name: 'ordered', ordered: true };

export const until = <T>(check: () => T) => vi.waitFor(check, { timeout: 40_000, interval: 10 });
export const text = ({ body }: { body: Uint8Array }) => Buffer.from(body).toString();

export function message(topic: BrokerTopic, body: string, more: Partial<OutgoingMessage> = {}): OutgoingMessage {
  return { topic, id: `id-${sequence++}`, headers: {}, body: Buffer.from(body), ...more };
}

/** The adapter with no core around it. */
export async function connect(options: string | RabbitmqOptions, provision = true) {
  const lost: unknown[] = [];
  const warnings: Error[] = [];
  const connection = await rabbitmq(options).connect({
    provision,
    lost: (error) => lost.push(error),
    warn: (error) => warnings.push(error),
  });
  onTestFinished(() => connection.close());
  return Object.assign(connection, { lost, warnings });
}

export async function consume(
  connection: BrokerConnection,
  topic: BrokerTopic,
  group: BrokerGroup,
  { window = 100, handle = (delivery: Delivery): void => delivery.ack() } = {},
) {
  const got: Delivery[] = [];
  const lost: unknown[] = [];
  const deliver = (delivery: Delivery) => {
    got.push(delivery);
    handle(delivery);
  };
  await connection.provision(topic, [group]);
  const { close } = await connection.consume({
    topic,
    group,
    window,
    startAt: 'earliest',
    deliver,
    lost: (error) => lost.push(error),
  });
  return { got, lost, close };
}

export async function rawChannel(url: string) {
  const connection = await connectRaw(url);
  connection.on('error', () => {});
  onTestFinished(() => connection.close().catch(() => {}));
  return (await connection.createConfirmChannel()).on('error', () => {});
}
