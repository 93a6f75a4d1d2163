import { type Bus, createBus } from '@commitbus/core';
import type { Queryable } from '../database';
import type { Contender, Order, Service } from './Contender';

function open({ brokerUrl, database, name }: Service, side: string): Promise<Bus<Queryable, never>> {
  return createBus({ broker: brokerUrl, store: database.store, name: `${name}-${side}` });
}

export const commitbus: Contender = {
  async producer(service) {
    const bus = await open(service, 'orders');
    return (order, key) =>
      bus.transaction(async (tx) => {
        await service.write(tx.db, [order]);
        await tx.publish(service.name, order, { key });
      });
  },
  async consumer(service) {
    const bus = await open(service, 'stock');
    const options = { group: 'stock', ordered: service.keys !== undefined };
    return bus.subscribe<Order>(service.name, options, ({ data }, { db }) => service.write(db, [data]));
  },
};

export const commitbusBatch: Contender = {
  producer: commitbus.producer,
  async consumer(service) {
    const bus = await open(service, 'stock');
    return bus.subscribeBatch<Order>(service.name, { group: 'stock' }, (messages, { db }) =>
      service.write(
        db,
        messages.map(({ data }) => data),
      ),
    );
  },
};
