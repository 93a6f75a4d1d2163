import { loadBroker } from '@commitbus/core';
import { Producer, SimpleConsumer } from 'rocketmq-client-nodejs';
import { type OpenRawBroker, type RawMessage, WINDOW } from './RawBroker';

const RECEIVE_SIZE = 32;
const quiet = (): void => {};
const logger = { debug: quiet, info: quiet, warn: quiet, error: quiet };

export const rocketmq: OpenRawBroker = async (url, topic) => {
  // The client cannot create anything, so the adapter does.
  const admin = await (await loadBroker(url)).connect({ provision: true, lost: quiet, warn: quiet });
  await admin.provision({ name: topic }, [{ name: 'raw', ordered: false }]);
  await admin.close();
  const common = { endpoints: new URL(url).host, namespace: '', logger };
  const producer = new Producer({ ...common, topic, requestTimeout: 30_000 });
  await producer.startup();
  const publish = ({ id, body }: RawMessage): Promise<unknown> =>
    producer.send({ topic, body, keys: [id], messageGroup: id });
  return {
    publish,
    publishMany: (messages) => Promise.all(messages.map(publish)),
    async consume(handler) {
      const consumer = new SimpleConsumer({
        ...common,
        consumerGroup: `${topic}__raw`,
        subscriptions: new Map([[topic, '*']]),
      });
      await consumer.startup();
      const receiveForever = async (): Promise<void> => {
        for (;;) {
          const messages = await consumer.receive(RECEIVE_SIZE, 30_000);
          await Promise.all(
            messages.map((message) =>
              handler({ id: String(message.keys[0]), body: message.body }).then(() => consumer.ack(message)),
            ),
          );
        }
      };
      for (let loop = 0; loop < WINDOW / RECEIVE_SIZE; loop++) void receiveForever();
    },
  };
};
