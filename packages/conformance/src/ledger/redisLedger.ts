import type { Ledger } from './Ledger';

/** Comes with the Redis store. Not a literal, so that no other user needs it to build or run. */
const DRIVER = 'ioredis';

/** `tx.db` only collects commands, so reading takes a connection of its own. */
export function redisLedger(url: string): Ledger {
  return {
    create: async () => {},
    append(db, table, entry) {
      db.rpush(table, entry);
    },
    async read({ name }) {
      const { Redis } = await import(/* @vite-ignore */ DRIVER);
      const client = new Redis(url, { retryStrategy: null });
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
