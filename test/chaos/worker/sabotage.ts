import { randomUUID } from 'node:crypto';
import { type Broker, interceptBroker, type Store, type StoreConnection } from '@commitbus/core';
import type { Sabotage } from '../options';

interface Parts {
  broker: Broker;
  store: Store;
}

const IN_STORE: Partial<Record<Sabotage, (connection: StoreConnection) => void>> = {
  /** The inbox records each handled message under a new id, and so knows no repeat. */
  inbox({ inbox }) {
    const handle = inbox.handle.bind(inbox);
    inbox.handle = (scope, entries, ...rest) => {
      const renamed = entries.map(({ envelope, seq }) => ({
        envelope: { ...envelope, id: seq ? envelope.id : randomUUID() },
        seq,
      }));
      return handle(scope, renamed, ...rest);
    };
  },
  pause(connection) {
    const list = connection.listState.bind(connection);
    connection.listState = async (space, ...rest) => (space === 'commitbus:pauses' ? [] : list(space, ...rest));
  },
};

function damaged(store: Store, damage: (connection: StoreConnection) => void): Store {
  return {
    name: store.name,
    async open(context) {
      const connection = await store.open(context);
      damage(connection);
      return connection;
    },
  };
}

function unconfirmed(broker: Broker): Broker {
  return interceptBroker(broker, {
    async send(messages, next) {
      next(messages).catch(() => {});
      return messages.map(() => undefined);
    },
  });
}

/** Takes one safeguard out of the product, from outside. */
export async function sabotaged({ broker, store }: Parts, sabotage: Sabotage | undefined): Promise<Parts> {
  if (sabotage === 'key-lock') (await import('@commitbus/postgres')).postgresDialect.lock = undefined;
  const damage = sabotage && IN_STORE[sabotage];
  return {
    broker: sabotage === 'confirm' ? unconfirmed(broker) : broker,
    store: damage ? damaged(store, damage) : store,
  };
}
