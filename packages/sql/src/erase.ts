import { groupBy } from '@commitbus/core';
import type { Database } from './Database';
import { deleteThrough } from './indexes';
import { join, raw, sql } from './sql';

const BATCH_SIZE = 500;

/** Each table's unique key besides `bus`: a column that varies, and those that many rows share. */
const KEYS = [
  ['outbox', 'seq', []],
  ['held', 'seq', []],
  ['parked', 'seq', []],
  ['inbox', 'id', ['topic', 'grp']],
  ['leases', 'name', []],
] as const;

/** Deletes by whole keys, since deleting a range waits for the row just past it, which is another bus's. */
export async function erase(database: Database): Promise<void> {
  const { bus, dialect } = database;
  for (const [table, column, shared] of KEYS) {
    const deletion = deleteThrough(dialect, table, column === 'seq' ? 'seq' : 'primary');
    const next = sql`select ${raw([column, ...shared].join(', '))} from commitbus_${raw(table)} where bus = ${bus} limit ${BATCH_SIZE}`;
    for (let full = true; full; ) {
      const { rows } = await database.query(next);
      for (const alike of groupBy(rows, (row) => shared.map((name) => row[name]).join(' ')).values()) {
        const keys = column === 'seq' ? alike.map(({ seq }) => Number(seq)) : alike.map((row) => String(row[column]));
        const rest = shared.map((name) => sql`and ${raw(name)} = ${String(alike[0]?.[name])}`);
        await database.query(sql`${deletion} where ${dialect.oneOf(column, keys)} and bus = ${bus} ${join(rest, ' ')}`);
      }
      full = rows.length === BATCH_SIZE;
    }
  }
}
