import { schemaSql as schemaOf } from '@commitbus/sql';
import { mysqlDialect } from './mysqlDialect';

// For @commitbus/orm.
export { fitDialect } from './fitDialect';
export { type MysqlStore, mysql, mysql as createStore, mysqlBroker, mysqlBroker as createBroker } from './mysql';
export { mysqlDriver as driver, poolSource } from './mysqlDriver';
export { mysqlDialect as dialect };

/** The schema as a script, for use with `migrate: false`. */
export function schemaSql(fromVersion?: number): string {
  return schemaOf(mysqlDialect, fromVersion);
}
