import type { Store } from '@commitbus/core';
import { postgres } from '@commitbus/postgres';
import pg from 'pg';

export interface Queryable {
  query(text: string, values?: unknown[]): Promise<unknown>;
}

/** The service's own pool, which every contender shares with its business writes. */
export interface Database {
  pool: Queryable & { end(): Promise<void> };
  store: Store<Queryable, never>;
  placeholders(count: number): string;
  count(query: string): Promise<number>;
}

export const POOL_SIZE = 18;

export function openDatabase(url: string): Database {
  const pool = new pg.Pool({ connectionString: url, max: POOL_SIZE });
  return {
    pool,
    store: postgres(pool),
    placeholders: (count) => Array.from({ length: count }, (_, index) => `$${index + 1}`).join(', '),
    count: async (query) => Number((await pool.query(query)).rows[0].total),
  };
}
