import { randomInt } from 'node:crypto';
import {
  andThen,
  CommitbusError,
  chunk,
  type Envelope,
  groupBy,
  type HeldRef,
  type MaybePromise,
  type NewMessage,
  quote,
} from '@commitbus/core';
import type { Database } from './Database';
import { hasKey, lockId, lockOrder, MESSAGE_COLUMNS, messageValues, type Row, valueLists } from './rows';
import type { Session } from './Session';
import { type Sql, sql } from './sql';

const MAX_IDS = 1000;

export function insertIntoOutbox(database: Database, envelopes: Envelope[]): Sql[] {
  const lists = valueLists(
    envelopes,
    (envelope) => envelope,
    (envelope) => messageValues(database, envelope),
  );
  return lists.map((values) => sql`insert into commitbus_outbox (${MESSAGE_COLUMNS}) values ${values}`);
}

/** A row numbered while its key is locked until the commit is numbered in commit order. */
export function lockAndInsertIntoOutbox(database: Database, envelopes: Envelope[]): Sql[] {
  const { dialect, lockFamily } = database;
  const locks = envelopes.flatMap(({ key, lane }) => (key === undefined ? [] : lockId(lockFamily, lane)));
  const inserts = insertIntoOutbox(database, envelopes);
  return dialect.lock && locks.length > 0 ? [dialect.lock(lockOrder(locks), lockFamily), ...inserts] : inserts;
}

export function removeHeld(database: Database, session: Session, ref: HeldRef): MaybePromise<boolean> {
  const key = hasKey(database, { ...ref, group: ref.group ?? '' });
  const deleted = session.query(sql`delete from commitbus_held where ${key} and kind = ${ref.kind}`);
  return andThen(deleted, ({ count }) => count > 0);
}

/** Checks ids and writes the held messages. Gives the others, which are for the outbox. */
export function holdOrPass(database: Database, session: Session, messages: NewMessage[]): MaybePromise<Envelope[]> {
  const held = messages.filter(({ hold }) => hold);
  const passed = messages.filter(({ hold }) => !hold);
  const toCheck = passed.filter(({ checkId }) => checkId);
  const checked = andThen(findHeld(database, session, toCheck), (duplicate) => {
    if (duplicate) throw duplicateId(duplicate);
    return hold(database, session, held);
  });
  return andThen(checked, () => passed.map(({ envelope }) => envelope));
}

function heldWithIds({ bus, dialect }: Database, messages: NewMessage[]): Sql[] {
  return [...groupBy(messages, ({ envelope }) => envelope.topic)].flatMap(([topic, ofTopic]) =>
    chunk(ofTopic, MAX_IDS).map((part) => {
      const ids = part.map(({ envelope }) => envelope.id);
      return sql`commitbus_held where ${dialect.oneOf('id', ids)} and bus = ${bus} and topic = ${topic} and grp = ''`;
    }),
  );
}

function findHeld(database: Database, session: Session, messages: NewMessage[]): MaybePromise<Row | undefined> {
  const queries = heldWithIds(database, messages).map((source) => sql`select topic, id from ${source} limit 1`);
  return andThen(session.all(queries), (results) => results.flatMap(({ rows }) => rows)[0]);
}

function hold(database: Database, session: Session, messages: NewMessage[]): MaybePromise<void> {
  if (messages.length === 0) return;
  const batch = randomInt(2 ** 48 - 1);
  const inserts = valueLists(
    messages,
    ({ envelope }) => envelope,
    (message) => sql`${messageValues(database, message.envelope)}, '', ${batch}, ${holdValues(database, message)}`,
  ).map((values) =>
    database.dialect.skipDuplicates(
      sql`insert into commitbus_held (${MESSAGE_COLUMNS}, grp, batch, kind, due_at) values ${values}`,
    ),
  );
  return andThen(session.all(inserts), (results) => {
    if (results.reduce((sum, { count }) => sum + count, 0) === messages.length) return;
    // The caller may catch the error and commit, so this call's other rows must go.
    const undo = heldWithIds(database, messages).map((source) => sql`delete from ${source} and batch = ${batch}`);
    const duplicate = andThen(session.all(undo), () => findHeld(database, session, messages));
    return andThen(duplicate, (row) => {
      throw duplicateId(row ?? repeatedIn(messages));
    });
  });
}

function holdValues({ now }: Database, { hold }: NewMessage): Sql {
  // The clock is rounded down, so one more millisecond keeps a delay from being early.
  const dueAt = hold && 'inMs' in hold ? sql`${now} + ${hold.inMs + 1}` : sql`${hold?.atMs}`;
  return sql`${hold?.kind}, ${dueAt}`;
}

function repeatedIn(messages: NewMessage[]): Row {
  const byId = [...groupBy(messages, ({ envelope }) => envelope.id).values()];
  return { ...(byId.find((same) => same.length > 1) ?? messages)[0]?.envelope };
}

function duplicateId({ topic, id }: Row): CommitbusError {
  const message = `The id ${quote(String(id))} is still delayed or prepared on topic '${topic}'`;
  return new CommitbusError('DUPLICATE_ID', message);
}
