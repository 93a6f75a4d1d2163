import { type ActivemqOptions, activemq } from '@commitbus/activemq';
import type { BrokerConnection, BrokerGroup, BrokerTopic, Delivery, OutgoingMessage } from '@commitbus/core';
import { onTestFinished } from 'vitest';
import { eventually } from '../../../test/support/buses';

let sequence = 0;

export const newTopic = (): BrokerTopic => ({ name: `topic-${sequence++}` });
export const plain: BrokerGroup = { name: 'plain', ordered: false };
export const ordered: BrokerGroup = { name: 'ordered', ordered: true };
export const numbers = (length: number) => Array.from({ length }, (_, n) => String(n));

export function message(topic: BrokerTopic, body: string, more: Partial<OutgoingMessage> = {}): OutgoingMessage {
  return { topic, id: body, headers: {}, body: Buffer.from(body), ...more };
}

export async function codes(connection: BrokerConnection, ...messages: OutgoingMessage[]) {
  return (await connection.send(messages)).map((result) => result?.code ?? 'sent');
}

/** The adapter with no core around it. */
export async function connect(options: string | ActivemqOptions, provision = true) {
  const losses: unknown[] = [];
  const connection = await activemq(options).connect({ provision, lost: (error) => losses.push(error), warn() {} });
  onTestFinished(() => connection.close());
  return Object.assign(connection, { losses });
}

export async function join(connection: BrokerConnection, topic: BrokerTopic, group = plain, acking = true) {
  const member = { got: [] as Delivery[], bodies: [] as string[] };
  await connection.provision(topic, [group]);
  const { close } = await connection.consume({
    topic,
    group,
    window: 32,
    startAt: 'earliest',
    lost() {},
    deliver(delivery) {
      member.got.push(delivery);
      member.bodies.push(Buffer.from(delivery.body).toString());
      if (acking) delivery.ack();
    },
  });
  return Object.assign(member, { close, has: (bodies: string[]) => eventually(() => member.bodies).toEqual(bodies) });
}
