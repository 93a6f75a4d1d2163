import type { Database } from './Database';
import { join, raw, sql } from './sql';

const BATCH_SIZE = 200;

/** Of each table that holds rows of a bus. */
export const UNIQUE_KEYS = {
  outbox: ['seq'],
  held: ['seq'],
  parked: ['seq'],
  inbox: ['id', 'bus', 'topic', 'grp'],
  leases: ['bus', 'name'],
};

/** Deletes row by row, since on InnoDB any wider delete can wait for the open transactions of other buses. */
export async function erase(database: Database): Promise<void> {
  for (const [name, columns] of Object.entries(UNIQUE_KEYS)) {
    const table = raw(`commitbus_${name}`);
    const next = sql`select ${raw(columns.join(', '))} from ${table} where bus = ${database.bus} limit ${BATCH_SIZE}`;
    for (let full = true; full; ) {
      const { rows } = await database.query(next);
      const deletions = rows.map((row) => {
        const key = columns.map(
          (column) => sql`${raw(column)} = ${column === 'seq' ? Number(row.seq) : String(row[column])}`,
        );
        return sql`delete from ${table} where ${join(key, ' and ')}`;
      });
      if (rows.length > 0) await database.internal(async (session) => session.all(deletions));
      full = rows.length === BATCH_SIZE;
    }
  }
}
