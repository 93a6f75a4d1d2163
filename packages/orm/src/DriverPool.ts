import type { EventEmitter } from 'node:events';
import { UNLIMITED_POOL_SIZE } from '@commitbus/sql';
import type { DatabaseName } from './databases';
import type { Connection } from './drivers';

type PooledConnection = Connection & { release(): void };

interface PgPool extends EventEmitter {
  options: { max: number };
  _clients: Connection[];
  connect(callback: Acquired): void;
}

interface Mysql2Pool extends EventEmitter {
  config: { connectionLimit: number };
  _allConnections: { toArray(): Connection[] };
  getConnection(callback: Acquired): void;
}

type Acquired = (error: unknown, connection: PooledConnection) => void;

/** A pool of `pg` or `mysql2` that an ORM uses and leaves unwatched. */
export interface DriverPool {
  database: DatabaseName;
  connections: number;
  acquire(): Promise<PooledConnection>;
  members(): Connection[];
  watchPool(): () => void;
}

function ignore(): void {}

/** Gives nothing for anything else, such as a single client. */
export function driverPool(source: unknown): DriverPool | undefined {
  // A promise pool of mysql2 wraps one of the callback kind.
  const pool: PgPool | Mysql2Pool = Object(Object(source).pool ?? source);
  if ('_clients' in pool) {
    return describe(pool, 'postgres', pool.options.max, pool.connect, () => pool._clients);
  }
  if ('_allConnections' in pool) {
    const limit = pool.config.connectionLimit || UNLIMITED_POOL_SIZE;
    return describe(pool, 'mysql', limit, pool.getConnection, () => pool._allConnections.toArray());
  }
}

function describe(
  pool: EventEmitter,
  database: DatabaseName,
  connections: number,
  acquire: (callback: Acquired) => void,
  members: () => Connection[],
): DriverPool {
  // A connection that fails while it is out of the pool has no listener, unless its holder adds one.
  const watch = (connection: Connection): unknown => connection.off('error', ignore).on('error', ignore);
  return {
    database,
    connections,
    members,
    acquire: () =>
      new Promise((resolve, reject) => {
        acquire.call(pool, (error, connection) => (error ? reject(error) : resolve(connection)));
      }),
    watchPool() {
      pool.setMaxListeners(pool.getMaxListeners() + 1);
      pool.on('error', ignore).on('acquire', watch);
      return () => {
        pool.off('error', ignore).off('acquire', watch);
        pool.setMaxListeners(pool.getMaxListeners() - 1);
      };
    },
  };
}
