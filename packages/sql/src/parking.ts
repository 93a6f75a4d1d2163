import type { Database } from './Database';
import { through } from './indexes';
import { hasKey, lockOrder, optionalNumber, type RecordKey } from './rows';
import type { Session } from './Session';
import { type Sql, sql } from './sql';

export function lockQueues({ dialect }: Database, queues: number[]): Sql | undefined {
  return queues.length > 0 ? dialect.lock?.(lockOrder(queues)) : undefined;
}

export function firstInQueue(queue: number | undefined): Sql | undefined {
  return queue === undefined ? undefined : sql`select min(seq) as seq from commitbus_parked where queue = ${queue}`;
}

/** Finishes a parked message and makes the next of its queue due. False if it had finished. The queue must be locked. */
export async function unpark(
  database: Database,
  session: Session,
  parked: RecordKey & { seq: number; queue: number | undefined },
  outcome: 'done' | 'discarded',
): Promise<boolean> {
  const [, deleted, first] = await session.all([
    sql`update ${through(database.dialect, 'inbox', 'primary')}
      set finished_at = ${database.now}, discarded = ${Number(outcome === 'discarded')}
      where ${hasKey(database, parked)} and finished_at is null`,
    sql`delete from commitbus_parked where seq = ${parked.seq}`,
    firstInQueue(parked.queue),
  ]);
  if (deleted?.count !== 1) return false;
  const next = optionalNumber(first?.rows[0]?.seq);
  if (next !== undefined) {
    await session.query(sql`update commitbus_parked set due_at = ${database.now}
      where seq = ${next} and due_at is null and dead = 0`);
  }
  return true;
}
