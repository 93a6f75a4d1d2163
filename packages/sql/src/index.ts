export type * from './Dialect';
export * from './forDrivers';
export { storeError } from './Session';
export type * from './SqlDriver';
export { SCHEMA_VERSION, schemaSql } from './schema';
export { compile, join, raw, type Sql, sql } from './sql';
export { sqlStore } from './sqlStore';
export { TickQueue } from './TickQueue';
