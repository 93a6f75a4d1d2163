import type { Broker, Store } from '@commitbus/core';
import type { Database } from 'better-sqlite3';
import { sqliteBroker } from './broker/sqliteBroker';
import { pathOfUrl } from './pathOfUrl';
import { sqlite } from './store/sqlite';

export { sqliteDialect } from './store/sqliteDialect';
export { sqlite, sqliteBroker };

export function createStore(url: string): Store<Database, Database> {
  return sqlite(pathOfUrl(url));
}

export function createBroker(url: string): Broker {
  return sqliteBroker(pathOfUrl(url));
}
