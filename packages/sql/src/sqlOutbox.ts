import type { OutboxStore } from '@commitbus/core';
import type { Database } from './Database';
import type { OutboxFloor } from './OutboxFloor';
import { andInShards, andNoneOf, ENVELOPE_COLUMNS, toEnvelope } from './rows';
import { type Sql, sql } from './sql';

export function sqlOutbox(database: Database, floor: OutboxFloor): OutboxStore {
  const { bus, dialect, now } = database;
  const change = async (query: Sql): Promise<void> => {
    await database.query(query, { byIndex: true });
  };
  return {
    async read({ shards, skipLanes, skipTopics, limit, maxBytes }) {
      await floor.raise();
      const oldest = sql`select seq, ${ENVELOPE_COLUMNS}, body_size, stored_at from commitbus_outbox o
        where bus = ${bus} and seq >= ${floor.expression} and dead = 0 ${andInShards(database, shards)}
        ${andNoneOf(database, 'lane', skipLanes)} ${andNoneOf(database, 'topic', skipTopics)}
        and not exists (
          select 1 from commitbus_outbox d where d.dead = 1 and d.bus = o.bus and d.lane = o.lane and d.seq < o.seq
        )
        order by seq limit ${limit}`;
      const { rows } = await database.query(
        sql`select seq, ${ENVELOPE_COLUMNS}, ${now} - stored_at as age from (
          select oldest.*, sum(body_size) over (order by seq) - body_size as bytes_before from (${oldest}) oldest
        ) sized where bytes_before < ${maxBytes} order by seq`,
        { byIndex: true },
      );
      floor.saw(Number(rows.at(-1)?.seq ?? 0));
      return rows.map((row) => ({ seq: Number(row.seq), envelope: toEnvelope(row), ageMs: Number(row.age) }));
    },

    delete: (seqs) => change(sql`delete from commitbus_outbox where ${dialect.oneOf('seq', seqs)}`),

    // A row that keeps failing for one reason is not rewritten each time.
    fail: (seqs, error, dead) =>
      change(sql`update commitbus_outbox set error = ${error}, dead = ${Number(dead)}, attempts = attempts + 1
        where ${dialect.oneOf('seq', seqs)} and dead = 0
        and (dead <> ${Number(dead)} or error is null or error <> ${error})`),
  };
}
