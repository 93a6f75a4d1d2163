import type { Ledger } from './Ledger';

/** Not literals, so that only users of the Redis store need them to build or run. */
const [STORE, DRIVER] = ['@commitbus/redis', 'ioredis'];

/** `tx.db` only collects commands, so reading takes a connection of its own. */
export function redisLedger(url: string): Ledger {
  return {
    create: async () => {},
    append(db, table, entry) {
      db.rpush(table, entry);
    },
    async read({ name }) {
      const { Redis } = await import(/* @vite-ignore */ DRIVER);
      const { optionsFromUrl } = await import(/* @vite-ignore */ STORE);
      const client = new Redis({ ...optionsFromUrl(url), retryStrategy: null, sentinelRetryStrategy: null });
      // The command rejects as well.
      client.on('error', () => {});
      try {
        return await client.lrange(name, 0, -1);
      } finally {
        client.disconnect();
      }
    },
    drop: ({ name, transact }) =>
      transact((db) => {
        db.del(name);
      }),
  };
}
