import type { Store, Untyped } from '@commitbus/core';

/** A service's own database, which every contender uses for its business writes. */
export interface Database {
  /** For a write outside any transaction. */
  pool: Untyped;
  store: Store<Untyped, never>;
  create(table: string): Promise<unknown>;
  /** `db` is the pool or a transaction. A repeated id fails, or shows in `count`. */
  insert(db: Untyped, table: string, ids: string[]): unknown;
  count(table: string): Promise<number>;
  end(): unknown;
}

export const POOL_SIZE = 18;

export const createTable = (table: string): string => `create table ${table} (id varchar(36) primary key)`;
export const countRows = (table: string): string => `select count(*) as total from ${table}`;

export function insertRows(
  table: string,
  ids: string[],
  placeholder: (position: number) => string = () => '?',
): string {
  return `insert into ${table} (id) values ${ids.map((_, index) => `(${placeholder(index + 1)})`).join(', ')}`;
}
