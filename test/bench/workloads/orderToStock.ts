import { setTimeout as sleep } from 'node:timers/promises';
import { Child } from '../Child';
import type { ContenderName } from '../contenders';
import type { Parts, Variant } from '../contenders/Contender';
import { openDatabase } from '../databases';
import type { Database } from '../databases/Database';
import { newName, perSecond } from './common';
import type { ShopService } from './shopService';

const ENTRY = new URL('./shopService.ts', import.meta.url);
const COMMIT_WAIT_MS = 30_000;

export interface Load {
  count: number;
  warmUp: number;
  perSecond?: number;
}

export interface ShopRun {
  perSecond: number;
  latenciesMs: number[];
  /** Of the larger process. */
  peakMegabytes: number;
}

/** Writers insert an order and publish it; a consumer in another process inserts its reservation. */
export async function orderToStock(contender: ContenderName, parts: Parts & Variant, load: Load): Promise<ShopRun> {
  const setting = { ...parts, name: newName() };
  const database = await openDatabase(setting.storeUrl);
  const [orders, stock] = [new Child<ShopService>(ENTRY), new Child<ShopService>(ENTRY)];
  let latenciesMs: number[] = [];
  const run = async (count: number, total: number, pace?: number): Promise<void> => {
    [latenciesMs] = await Promise.all([
      stock.call('awaitReservations', count),
      orders.call('placeOrders', count, pace),
    ]);
    await committed(database, `${setting.name}_reservations`, total);
  };
  try {
    for (const table of ['orders', 'reservations']) await database.create(`${setting.name}_${table}`);
    await stock.call('startStock', contender, setting);
    await orders.call('startOrders', contender, setting);
    await run(load.warmUp, load.warmUp);
    const rate = await perSecond(load.count, () => run(load.count, load.warmUp + load.count, load.perSecond));
    return {
      perSecond: rate,
      latenciesMs,
      peakMegabytes: Math.max(await orders.call('peakMegabytes'), await stock.call('peakMegabytes')),
    };
  } finally {
    await Promise.all([orders.stop(), stock.stop(), database.end()]);
  }
}

async function committed(database: Database, table: string, total: number): Promise<void> {
  for (const giveUpAt = performance.now() + COMMIT_WAIT_MS; performance.now() < giveUpAt; await sleep(5)) {
    if ((await database.count(table)) === total) return;
  }
  throw new Error(`The stock service did not reserve exactly ${total} orders`);
}
