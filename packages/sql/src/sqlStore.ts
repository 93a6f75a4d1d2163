import type { MaybePromise, Store, StoreConnection, StoreContext } from '@commitbus/core';
import { Database } from './Database';
import { ensureSchema } from './ensureSchema';
import { erase, UNIQUE_KEYS } from './erase';
import { busNames, diagnose } from './inspect';
import { joinedWriter } from './joinedWriter';
import { OutboxFloor } from './OutboxFloor';
import { peek } from './peek';
import type { SqlDriver } from './SqlDriver';
import { SqlInbox } from './SqlInbox';
import { SqlRecords } from './SqlRecords';
import { sqlHeld } from './sqlHeld';
import { sqlOutbox } from './sqlOutbox';
import { syncLeases } from './syncLeases';

/** Left to the relay, the leases and the user's own queries. */
const RESERVED_CONNECTIONS = 2;

/** Makes a store from a driver. `createDriver` is called once for each bus. */
export function sqlStore<Db, Handle>(
  name: string,
  createDriver: (context: StoreContext) => MaybePromise<SqlDriver<Db, Handle>>,
): Store<Db, Handle> {
  return {
    name,
    async open(context) {
      const driver = await createDriver(context);
      try {
        return await connect(driver, context);
      } catch (error) {
        await driver.close();
        throw error;
      }
    },
  };
}

async function connect<Db, Handle>(
  driver: SqlDriver<Db, Handle>,
  { busName, migrate }: StoreContext,
): Promise<StoreConnection<Db, Handle>> {
  const database = new Database(driver, busName);
  const identity = await ensureSchema(database, migrate);
  const floor = new OutboxFloor(database);
  return {
    identity,
    maxHandlers: Math.max(1, driver.connections - RESERVED_CONNECTIONS),
    outbox: sqlOutbox(database, floor),
    held: sqlHeld(database),
    inbox: new SqlInbox(database),
    records: new SqlRecords(database),
    signals: driver.signals?.(`commitbus_${identity}_${database.lockFamily}`),
    transaction: (work) => database.transaction((transaction) => work(transaction)),
    join: (handle) => joinedWriter(database, driver, handle),
    lease: (owner, names, ttlMs) => syncLeases(database, owner, names, ttlMs),
    peek: (shards, horizonMs) => peek(database, floor, shards, horizonMs),
    busNames: () => busNames(database, Object.keys(UNIQUE_KEYS)),
    diagnose: () => diagnose(database),
    erase: () => erase(database),
    close: () => driver.close(),
  };
}
