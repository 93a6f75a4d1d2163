import { schemaSql as schemaOf } from '@commitbus/sql';
import { postgresDialect } from './postgresDialect';

export { Pipeline } from './Pipeline';
export { type PostgresStore, postgres, postgres as createStore } from './postgres';
export { postgresDialect };

/** The schema as a script, for use with `migrate: false`. */
export function schemaSql(fromVersion?: number): string {
  return schemaOf(postgresDialect, fromVersion);
}
