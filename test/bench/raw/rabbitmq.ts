import { connect } from 'amqplib';
import { type OpenRawBroker, type RawMessage, WINDOW } from './RawBroker';

export const rabbitmq: OpenRawBroker = async (url, queue) => {
  const connection = await connect(url, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(queue, { durable: true, arguments: { 'x-queue-type': 'quorum' } });
  const publish = ({ id, body }: RawMessage): Promise<void> =>
    new Promise((resolve, reject) => {
      channel.sendToQueue(queue, body, { persistent: true, messageId: id }, (error) =>
        error ? reject(error) : resolve(),
      );
    });
  return {
    publish,
    publishMany: (messages) => Promise.all(messages.map(publish)),
    async consume(handler) {
      await channel.prefetch(WINDOW);
      await channel.consume(queue, async (message) => {
        if (!message) throw new Error('The consumer was cancelled');
        await handler({ id: message.properties.messageId, body: message.content });
        channel.ack(message);
      });
    },
  };
};
