import type { OpenRawBroker, RawBroker } from './RawBroker';

const CLIENTS: Record<string, () => Promise<OpenRawBroker>> = {
  'amqp:': async () => (await import('./rabbitmq')).rabbitmq,
  'stomp:': async () => (await import('./activemq')).activemq,
  'kafka:': async () => (await import('./kafka')).kafka,
  'rocketmq:': async () => (await import('./rocketmq')).rocketmq,
};

export async function openRawBroker(url: string, name: string): Promise<RawBroker> {
  const load = CLIENTS[new URL(url).protocol];
  if (!load) throw new Error('This broker has no raw client to compare with');
  return (await load())(url, name);
}
