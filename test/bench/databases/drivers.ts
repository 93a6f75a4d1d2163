import { countRows, createTable, type Database, insertRows, POOL_SIZE } from './Database';

export async function postgres(url: string): Promise<Database> {
  const [{ default: pg }, plugin] = [await import('pg'), await import('@commitbus/postgres')];
  const pool = new pg.Pool({ connectionString: url, max: POOL_SIZE });
  return {
    pool,
    store: plugin.postgres(pool),
    create: (table) => pool.query(createTable(table)),
    insert: (db, table, ids) =>
      db.query(
        insertRows(table, ids, (position) => `$${position}`),
        ids,
      ),
    count: async (table) => Number((await pool.query(countRows(table))).rows[0].total),
    end: () => pool.end(),
  };
}

export async function mysql(url: string): Promise<Database> {
  const [{ createPool }, plugin] = [await import('mysql2/promise'), await import('@commitbus/mysql')];
  const pool = createPool({ uri: url, connectionLimit: POOL_SIZE });
  return {
    pool,
    store: plugin.mysql(pool),
    create: (table) => pool.query(createTable(table)),
    insert: (db, table, ids) => db.query(insertRows(table, ids), ids),
    count: async (table) => Number(((await pool.query(countRows(table)))[0] as { total: number }[])[0]?.total),
    end: () => pool.end(),
  };
}

export async function redis(url: string): Promise<Database> {
  const [{ Redis }, plugin] = [await import('ioredis'), await import('@commitbus/redis')];
  const pool = new Redis(url);
  return {
    pool,
    store: plugin.redis(pool),
    create: async () => {},
    insert: (db, table, ids) => db.rpush(table, ...ids),
    count: (table) => pool.llen(table),
    end: () => pool.disconnect(),
  };
}

export async function sqlite(url: string): Promise<Database> {
  const [{ default: Sqlite }, plugin] = [await import('better-sqlite3'), await import('@commitbus/sqlite')];
  const pool = new Sqlite(plugin.pathOfUrl(url));
  pool.exec('pragma journal_mode = wal; pragma synchronous = full');
  return {
    pool,
    store: plugin.sqlite(pool),
    create: async (table) => pool.exec(createTable(table)),
    insert: (db, table, ids) => db.prepare(insertRows(table, ids)).run(ids),
    count: async (table) => Number(pool.prepare(countRows(table)).pluck().get()),
    end: () => pool.close(),
  };
}
