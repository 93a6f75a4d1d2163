import { schemaSql as schemaOf } from '@commitbus/sql';
import { mysqlDialect } from './mysqlDialect';

export { type MysqlStore, mysql, mysql as createStore } from './mysql';
export { mysqlDialect };

/** The schema as a script, for use with `migrate: false`. */
export function schemaSql(fromVersion?: number): string {
  return schemaOf(mysqlDialect, fromVersion);
}
