// Runs the shop, kills a service midway, and audits the result. Exits 0 only if the books balance.
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { audit, type Books, balanced, report } from './harness/audit';
import { OPENING_STOCK, ORDERS, SKUS } from './harness/customers';
import { Processes } from './harness/Processes';
import { say, showProgress } from './harness/progress';
import { readSettings, type Settings } from './harness/settings';
import { openDatabase } from './sql';

/** Whatever is missing after this long with no change counts as lost. */
const PATIENCE_MS = 45_000;

async function watch(read: () => Promise<Books>, until: (books: Books) => boolean): Promise<void> {
  let last = '';
  for (let changedAt = Date.now(); Date.now() - changedAt < PATIENCE_MS; await sleep(150)) {
    const books = await read();
    showProgress(books);
    if (until(books)) return;
    if (JSON.stringify(books) !== last) changedAt = Date.now();
    last = JSON.stringify(books);
  }
}

async function runShop({ brokerUrl, storeUrl }: Settings, processes: Processes): Promise<Books> {
  const [stockPid, paymentPid] = await Promise.all([processes.start('stock'), processes.start('payment')]);
  const stock = await openDatabase(storeUrl('stock'));
  for (const sku of SKUS) await stock.sql('insert into shop_stock values (?, ?)', sku, OPENING_STOCK);
  const orderPid = await processes.start('order');
  say(`Broker ${brokerUrl.split(':')[0]}, store ${storeUrl('order').split(':')[0]}.`);
  say(`Services: order (pid ${orderPid}), stock (pid ${stockPid}), payment (pid ${paymentPid}).`);

  const order = await openDatabase(storeUrl('order'));
  const payment = await openDatabase(storeUrl('payment'));
  const read = (): Promise<Books> => audit({ order, stock, payment });

  await watch(read, (books) => books.orders >= ORDERS.length / 2);
  await processes.stop('order', 'SIGKILL');
  say(`Killed the order service with SIGKILL after ${(await read()).orders} orders.`);
  say(`Restarted it (pid ${await processes.start('order')}). Its outbox resumes when the dead process's lease ends.`);
  await watch(read, (books) => books.lost === 0);

  await processes.stopAll('SIGTERM');
  const books = await read();
  await Promise.all([order.close(), stock.close(), payment.close()]);
  return books;
}

const folder = mkdtempSync(join(tmpdir(), 'commitbus-shop-'));
let processes: Processes | undefined;

async function exit(code: number): Promise<void> {
  await processes?.stopAll('SIGKILL');
  rmSync(folder, { recursive: true, force: true });
  process.exit(code);
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP'] as const) {
  process.on(signal, () => exit(128 + constants.signals[signal]));
}
process.stdout.on('error', () => exit(1));

try {
  const settings = readSettings(folder);
  processes = new Processes(settings);
  const books = await Promise.race([runShop(settings, processes), processes.failure]);
  say(report(books));
  await exit(balanced(books) ? 0 : 1);
} catch (error) {
  console.error(`\n${error instanceof Error ? error.message : error}`);
  await exit(1);
}
