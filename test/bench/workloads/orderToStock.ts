import { randomBytes } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Child } from '../Child';
import type { ContenderName } from '../contenders';
import type { Setting } from '../contenders/Contender';
import { type Database, openDatabase } from '../database';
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
}

/** Writers insert an order and publish it; a consumer in another process inserts its reservation. */
export async function orderToStock(
  contender: ContenderName,
  parts: Omit<Setting, 'name'>,
  load: Load,
): Promise<ShopRun> {
  const setting = { ...parts, name: `bench_${randomBytes(5).toString('hex')}` };
  const database = openDatabase(setting.storeUrl);
  const [orders, stock] = [new Child<ShopService>(ENTRY), new Child<ShopService>(ENTRY)];
  const run = async (count: number, total: number, perSecond?: number): Promise<ShopRun> => {
    const startedAt = performance.now();
    const [latenciesMs] = await Promise.all([
      stock.call('awaitReservations', count),
      orders.call('placeOrders', count, perSecond),
    ]);
    await committed(database, setting.name, total);
    return { perSecond: count / ((performance.now() - startedAt) / 1000), latenciesMs };
  };
  try {
    await database.pool.query(`create table ${setting.name}_orders (id varchar(36) primary key)`);
    await database.pool.query(`create table ${setting.name}_reservations (id varchar(36) primary key)`);
    await stock.call('startStock', contender, setting);
    await orders.call('startOrders', contender, setting);
    await run(load.warmUp, load.warmUp);
    return await run(load.count, load.warmUp + load.count, load.perSecond);
  } finally {
    await Promise.all([orders.stop(), stock.stop(), database.pool.end()]);
  }
}

/** The primary key has refused any double, so equal counts mean complete delivery. */
async function committed(database: Database, name: string, total: number): Promise<void> {
  for (const giveUpAt = performance.now() + COMMIT_WAIT_MS; performance.now() < giveUpAt; await sleep(5)) {
    if ((await database.count(`select count(*) as total from ${name}_reservations`)) === total) return;
  }
  throw new Error(`Not all of ${total} orders were reserved`);
}
