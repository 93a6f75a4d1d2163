import { type Bus, createBus } from '@commitbus/core';
import { openDatabase } from './sql';
import { topics } from './topics';

const { BROKER_URL = '', STORE_URL = '' } = process.env;

/** Connects a service's bus, and creates its tables. Its name keeps it apart if the services share a database. */
export async function startService(name: string, tables: string[]): Promise<Bus> {
  process.once('disconnect', () => process.exit(1));
  if (process.connected === false) process.exit(1);

  const bus = await createBus({ name: `shop-${name}`, broker: BROKER_URL, store: STORE_URL, topics });
  process.once('SIGTERM', () => bus.close().then(() => process.exit()));

  const database = await openDatabase(STORE_URL);
  for (const table of tables) await database.sql(`create table if not exists ${table}`);
  await database.close();
  return bus;
}

export function ready(): void {
  process.send?.('ready');
}
