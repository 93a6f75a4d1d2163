import { CommitbusError } from '@commitbus/core';
import type { PoolConnection, QueryOptions } from 'mysql2/promise';

/** Gives a statement of the user's its turn in the transaction, or refuses it. */
export type Guard = <T>(text: string, run: () => Promise<T>) => Promise<T>;

type Method = (...args: unknown[]) => Promise<unknown>;

const ENDS_THE_TRANSACTION = new Set<string | symbol>([
  ...['beginTransaction', 'commit', 'rollback', 'changeUser', 'reset'],
  ...['release', 'end', 'close', 'destroy'],
  Symbol.asyncDispose,
]);

function textOf(query: unknown): string {
  return String(typeof query === 'string' ? query : (query as QueryOptions | undefined)?.sql);
}

function refuse(): never {
  throw new CommitbusError('UNSUPPORTED', 'commitbus ends the transaction and releases tx.db: return or throw instead');
}

/** What the user sees as `tx.db`. No statement reaches the server but through `guard`. */
export function guardedConnection(connection: PoolConnection, guard: Guard): PoolConnection {
  const guarded =
    (target: object, name: string, text?: string): Method =>
    (...args) =>
      guard(text ?? textOf(args[0]), () => Reflect.apply(Reflect.get(target, name), target, args));

  const prepare: Method = async (query) => {
    const statement = (await guarded(connection, 'prepare')(query)) as object;
    const execute = guarded(statement, 'execute', textOf(query));
    return Object.create(statement, { execute: { value: execute } });
  };

  return new Proxy(connection, {
    get(target, name) {
      if (name === 'query' || name === 'execute' || name === 'ping') return guarded(target, name);
      if (name === 'prepare') return prepare;
      if (ENDS_THE_TRANSACTION.has(name)) return refuse;
      if (name === 'connection') {
        throw new CommitbusError('UNSUPPORTED', 'tx.db.connection could write outside the transaction: use tx.db');
      }
      const value = Reflect.get(target, name);
      return typeof value === 'function' && name !== 'constructor' ? value.bind(target) : value;
    },
  });
}
