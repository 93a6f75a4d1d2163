import type { Untyped } from '@commitbus/core';
import { type Database, insertRows, POOL_SIZE } from './Database';

const FIXTURES = new URL('../../../packages/orm/test/', import.meta.url);

export const ORM_NAMES = ['prisma', 'drizzle', 'kysely', 'typeorm', 'knex'] as const;
export type OrmName = (typeof ORM_NAMES)[number];

export async function generateClients(): Promise<void> {
  await (await import(new URL('generatePrisma.ts', FIXTURES).href)).generatePrisma('postgres');
}

/** An ORM on PostgreSQL, set up as in its tests. It writes through its raw call, so only the store's cost differs. */
export async function orm(name: OrmName, url: string, tables: Database): Promise<Database> {
  const { client, store, raw }: Untyped = await (await import(new URL('orms.ts', FIXTURES).href)).ORMS[name](
    'postgres',
    url,
    POOL_SIZE,
  );
  return {
    ...tables,
    pool: client,
    store,
    insert: (db, table, ids) =>
      raw(
        db,
        insertRows(table, ids, (position) => `'${ids[position - 1]}'`),
      ),
  };
}
