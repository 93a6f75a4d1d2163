import { connect } from 'amqplib';
import type { OpenRawBroker } from './RawBroker';

export const rabbitmq: OpenRawBroker = async (url, queue) => {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(queue, { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  return {
    publish: (messageId, body) =>
      new Promise((resolve, reject) => {
        channel.sendToQueue(queue, body, { persistent: true, messageId }, (error) =>
          error ? reject(error) : resolve(),
        );
      }),
    async consume(concurrency, handler) {
      await channel.prefetch(concurrency * 8);
      await channel.consume(queue, async (message) => {
        if (!message) throw new Error('The consumer was cancelled');
        await handler(message.properties.messageId, message.content);
        channel.ack(message);
      });
    },
  };
};
