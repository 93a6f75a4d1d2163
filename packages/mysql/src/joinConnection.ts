import { CommitbusError } from '@commitbus/core';
import type { SqlDriver } from '@commitbus/sql';
import type { Connection as CallbackConnection } from 'mysql2';
import type { Connection } from 'mysql2/promise';
import { transactionOf } from './MysqlTransaction';
import { inTransaction, PROBE, send, type Wire } from './send';

export type MysqlHandle = Connection | CallbackConnection;

function notATransaction(handle: unknown): CommitbusError {
  const problem =
    'getConnection' in Object(handle)
      ? 'was given a pool. Take a connection from it, begin a transaction, and join that connection'
      : 'needs a connection of mysql2 3.27 or later on which BEGIN has completed, and no COMMIT, ROLLBACK or deadlock yet';
  return new CommitbusError('NOT_A_TRANSACTION', `join() ${problem}`);
}

export function joinConnection(handle: MysqlHandle): ReturnType<SqlDriver<unknown, MysqlHandle>['join']> {
  const own = transactionOf.get(handle);
  if (own?.ended) throw notATransaction(handle);
  if (own) return { synchronous: false, query: (statement) => own.joinedQuery(statement) };

  const connection: Wire = Object(handle).connection ?? handle;
  const assertInTransaction = (): void => {
    if (connection?.serverStatus === undefined || !inTransaction(connection)) throw notATransaction(handle);
  };
  assertInTransaction();
  return {
    synchronous: false,
    async query(statement) {
      // Whatever is ahead in the connection's queue may end the transaction, and this would then commit by itself.
      while (connection._command) await send(connection, PROBE);
      assertInTransaction();
      return send(connection, statement);
    },
  };
}
