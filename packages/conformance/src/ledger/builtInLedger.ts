import type { Ledger } from './Ledger';
import { redisLedger } from './redisLedger';
import { mysqlLedger, postgresLedger, sqliteLedger } from './sqlLedgers';

export function builtInLedger(storeName: string, url: string | undefined): Ledger | undefined {
  switch (storeName) {
    case 'postgres':
      return postgresLedger;
    case 'mysql':
      return mysqlLedger;
    case 'sqlite':
      return sqliteLedger;
    case 'redis':
      return url === undefined ? undefined : redisLedger(url);
    default:
      return undefined;
  }
}
