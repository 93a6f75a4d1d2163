import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { serve } from '../Child';
import { type ContenderName, contenders } from '../contenders';
import type { Order, Service, Setting } from '../contenders/Contender';
import { openDatabase } from '../database';

const WRITERS = 16;
const ORDER_OVERHEAD_BYTES = 80;

const clockMs = (): number => Number(process.hrtime.bigint() / 1000n) / 1000;

let place: (count: number) => Promise<unknown>;
let latencies: number[] = [];
let reserved = (): void => {};

function service(setting: Setting, table: string, onWrite: (orders: Order[]) => void): Service {
  const database = openDatabase(setting.storeUrl);
  return {
    ...setting,
    database,
    write(db, orders) {
      onWrite(orders);
      const rows = database.placeholders(orders.length).replaceAll(', ', '), (');
      return db.query(
        `insert into ${setting.name}_${table} (id) values (${rows})`,
        orders.map(({ id }) => id),
      );
    },
  };
}

const methods = {
  async startOrders(contender: ContenderName, setting: Setting): Promise<void> {
    const send = await contenders[contender].producer(service(setting, 'orders', () => {}));
    const padding = 'x'.repeat(Math.max(0, setting.bodyBytes - ORDER_OVERHEAD_BYTES));
    place = (number) =>
      send({ id: randomUUID(), at: clockMs(), padding }, setting.keys ? `k${number % setting.keys}` : undefined);
  },

  async startStock(contender: ContenderName, setting: Setting): Promise<void> {
    const onWrite = (orders: Order[]): void => {
      for (const { at } of orders) latencies.push(clockMs() - at);
      reserved();
    };
    await contenders[contender].consumer(service(setting, 'reservations', onWrite));
  },

  /** As fast as the writers can, or at a steady rate. */
  async placeOrders(count: number, perSecond?: number): Promise<void> {
    const startedAt = clockMs();
    let next = 0;
    const writer = async (): Promise<void> => {
      for (let number = next++; number < count; number = next++) {
        if (perSecond) await sleep(startedAt + (number * 1000) / perSecond - clockMs());
        await place(number);
      }
    };
    await Promise.all(Array.from({ length: WRITERS }, writer));
  },

  /** Gives each order's time from its writer to its handler. */
  async awaitReservations(count: number): Promise<number[]> {
    await new Promise<void>((resolve) => {
      reserved = () => latencies.length >= count && resolve();
      reserved();
    });
    const all = latencies;
    latencies = [];
    return all;
  },
};

export type ShopService = typeof methods;

serve(methods);
