import { openRawBroker } from '../raw';
import type { Contender } from './Contender';

/** Write, then publish; consume with no inbox. A crash loses or doubles messages. */
export const unsafe: Contender = {
  async producer({ brokerUrl, name, database, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    return async (order) => {
      await write(database.pool, [order]);
      await broker.publish(order.id, Buffer.from(JSON.stringify(order)));
    };
  },
  async consumer({ brokerUrl, name, database, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    await broker.consume(16, async (_id, body) => void (await write(database.pool, [JSON.parse(String(body))])));
  },
};
