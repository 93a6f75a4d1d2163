import { CommitbusError } from '@commitbus/core';
import type { Database } from 'better-sqlite3';

const FORMAT_VERSION = 1;

/** Part of the format. Keys hash to slots, and an ordered group deals its slots out to its members. */
export const SLOT_COUNT = 64;

const SCHEMA = `
create table commitbus_broker (version integer not null, ticked_at integer not null);
insert into commitbus_broker values (${FORMAT_VERSION}, 0);

create table commitbus_broker_topics (name text primary key) without rowid;

create table commitbus_broker_groups (
  id integer primary key autoincrement,
  topic text not null,
  name text not null,
  unique (topic, name)
);

create table commitbus_broker_members (
  id integer primary key autoincrement,
  group_id integer not null,
  missed_ticks integer not null default 0
);

create table commitbus_broker_messages (
  id integer primary key,
  sender_id text not null,
  key text,
  headers text not null,
  body blob not null
);

create table commitbus_broker_delayed (
  message integer primary key,
  topic text not null,
  slot integer not null,
  due_at integer not null
);
create index commitbus_broker_delayed_due on commitbus_broker_delayed (topic, due_at);

-- One row for each group that has yet to ack a message. Member 0 means that nobody holds it.
create table commitbus_broker_queue (
  seq integer primary key,
  group_id integer not null,
  slot integer not null,
  message integer not null,
  member integer not null default 0,
  deliveries integer not null default 0
);
create index commitbus_broker_queue_next on commitbus_broker_queue (group_id, member, slot);
create index commitbus_broker_queue_message on commitbus_broker_queue (message);

create trigger commitbus_broker_last_copy after delete on commitbus_broker_queue
when not exists (select 1 from commitbus_broker_queue where message = old.message)
begin
  delete from commitbus_broker_messages where id = old.message;
end;
`;

/** Throws if the tables are there in another format. */
export function hasSchema(db: Database): boolean {
  if (!db.prepare("select 1 from sqlite_master where name = 'commitbus_broker'").get()) return false;
  const version = db.prepare('select version from commitbus_broker').pluck().get();
  if (version === FORMAT_VERSION) return true;
  throw new CommitbusError(
    'SCHEMA_MISMATCH',
    `The broker's file has format ${version}, and this @commitbus/sqlite reads format ${FORMAT_VERSION}. Upgrade it`,
  );
}

export function createSchema(db: Database): void {
  if (!hasSchema(db)) db.exec(SCHEMA);
}
