import { openRawBroker } from '../raw';
import { type Contender, decode, encode } from './Contender';

/** Write, then publish; consume with no inbox. A crash loses or doubles messages. */
export const unsafe: Contender = {
  async producer({ brokerUrl, name, database, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    return async (order) => {
      await write(database.pool, [order]);
      await broker.publish(encode(order));
    };
  },
  async consumer({ brokerUrl, name, database, write }) {
    const broker = await openRawBroker(brokerUrl, name);
    await broker.consume((message) => write(database.pool, [decode(message)]));
  },
};
