import type { Dialect } from './Dialect';

/** Each entry takes the schema one version further. A released entry never changes. */
const MIGRATIONS: ((dialect: Dialect) => string[])[] = [firstSchema];

export const SCHEMA_VERSION: number = MIGRATIONS.length;

/** The statements that bring a schema from `version` to the current one. */
export function migrationsFrom(version: number, dialect: Dialect): string[] {
  return MIGRATIONS.slice(version).flatMap((migration) => migration(dialect));
}

/** The schema as a script, for those who apply it by other means and set `migrate: false`. */
export function schemaSql(dialect: Dialect, fromVersion = 0): string {
  return migrationsFrom(fromVersion, dialect)
    .map((statement) => `${statement};\n`)
    .join('\n');
}

function table(name: string, columns: string[]): string {
  return `create table if not exists commitbus_${name} (\n  ${columns.join(',\n  ')}\n)`;
}

function firstSchema(dialect: Dialect): string[] {
  const { serialKey, bigint, integer, name, text, bytes } = dialect.types;
  const index = (on: string, purpose: string, columns: string, partial?: string): string =>
    dialect.createIndex(`commitbus_${on}_${purpose}`, `commitbus_${on}`, columns, partial);
  const identity = ['id', 'bus', 'topic'].map((column) => `${column} ${name} not null`);
  const message = [
    `seq ${serialKey}`,
    ...identity,
    `msg_key ${name}`,
    `lane ${bigint} not null`,
    `headers ${text} not null`,
    `body ${bytes} not null`,
    `body_size ${integer} not null`,
    `stored_at ${bigint} not null`,
    `dead ${integer} not null default 0`,
    `attempts ${integer} not null default 0`,
    `error ${text}`,
  ];
  const group = `grp ${name} not null`;
  return [
    table('outbox', message),
    index('outbox', 'order', 'bus, seq'),
    index('outbox', 'dead', 'dead, bus, lane, seq', 'dead = 1'),

    table('held', [
      ...message,
      group,
      `kind ${name} not null`,
      `due_at ${bigint}`,
      `batch ${bigint}`,
      'unique (id, bus, topic, grp)',
    ]),
    index('held', 'due', 'bus, kind, due_at, seq'),

    table('inbox', [
      ...identity,
      group,
      `msg_key ${name}`,
      `discarded ${integer} not null default 0`,
      `finished_at ${bigint}`,
      'primary key (id, bus, topic, grp)',
    ]),
    index('inbox', 'finished', 'bus, finished_at'),

    table('parked', [
      ...message,
      group,
      `queue ${bigint}`,
      `due_at ${bigint}`,
      `unfinished ${integer} not null default 0`,
      'unique (id, bus, topic, grp)',
    ]),
    index('parked', 'queue', 'queue, seq'),
    index('parked', 'due', 'bus, due_at'),
    index('parked', 'group', 'bus, topic, grp, due_at'),

    table('staged', [`ref ${name} not null primary key`]),
    table('leases', [
      ...['bus', 'name', 'owner'].map((column) => `${column} ${name} not null`),
      `expires_at ${bigint} not null`,
      'primary key (bus, name)',
    ]),
    ...dialect.extraSchema,
    table('meta', [`version ${integer} not null primary key`, `store_id ${name} not null`]),
    `insert into commitbus_meta (version, store_id) values (1, ${dialect.randomId})`,
  ];
}
