import type { StoreName } from '../options';
import type { Ledger } from './Ledger';
import { redisLedger } from './redisLedger';
import { SQL, sqlLedger } from './sqlLedger';

export function ledgerOf(store: StoreName, service: string): Ledger {
  return store === 'redis' ? redisLedger(service) : sqlLedger(service, SQL[store]);
}
