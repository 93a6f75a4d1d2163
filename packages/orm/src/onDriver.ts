import { command } from '@commitbus/sql';
import type { DatabaseName } from './databases';
import { type Connection, DRIVERS, sendOn } from './drivers';
import { finished } from './errors';
import { GuardedConnection } from './GuardedConnection';
import type { Orm, Query } from './Orm';

/** An ORM that runs on a pool of `pg` or `mysql2`, and can show the connection under a transaction. */
interface DriverOrm<Db, Handle> extends Pick<Orm<Db, Handle>, 'database' | 'connections' | 'watchPool'> {
  /** Takes a connection from the pool until `use` settles. `use` gets it, and the ORM's own transaction on it. */
  hold(use: (connection: Connection, transact: Transact<Db>) => Promise<void>): Promise<void>;
  /** Gives nothing for what is not an open transaction. */
  join(handle: Handle): WithConnection | undefined;
}

type Transact<Db> = (work: (db: Db) => Promise<void>) => PromiseLike<unknown>;

/** Calls `use` with a transaction's connection, or with nothing if that transaction has ended. */
type WithConnection = <T>(use: (connection: Connection | false) => Promise<T>) => Promise<T>;

/** The store's own statements go straight to the driver, past the ORM's plugins, hooks and logs. */
export function onDriver<Db, Handle>(orm: DriverOrm<Db, Handle>): Orm<Db, Handle> {
  const { database } = orm;
  return {
    ...orm,
    showsSavepoints: true,
    transaction: (guard, work, { pipelineOn }) =>
      orm.hold(async (connection, transact) => {
        const pipeline = pipelineOn?.(connection);
        const link = new GuardedConnection(connection, database, guard, pipeline);
        try {
          if (pipeline && !pipeline.probed) await pipeline.probe((statement) => guard.query(statement));
          if (!guard.internal) return void (await transact(work));
          await link.beginReadCommitted();
          await work();
          await guard.commit((closing) => link.commit(closing));
        } finally {
          // An ORM may give a connection back with its transaction open, as Knex does after a refused COMMIT.
          if (guard.state !== 'committed' && guard.state !== 'rolled back') {
            guard.end();
            await guard.rollback(() => link.query(command('rollback'))).catch(() => {});
          }
          await guard.resetSession();
          link.restore();
        }
      }),
    join(handle) {
      const withConnection = orm.join(handle);
      return withConnection && queryOn(database, withConnection);
    },
  };
}

function queryOn(database: DatabaseName, withConnection: WithConnection): Query {
  return (statement) =>
    withConnection(async (connection) => {
      if (!connection) throw finished();
      return DRIVERS[database].run(sendOn(connection), statement);
    });
}
