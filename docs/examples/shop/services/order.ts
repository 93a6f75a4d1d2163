import { arrivingOrders } from '../harness/customers';
import { ready, startService } from '../service';
import { sql } from '../sql';
import { type Order, orders, payments, timeouts } from '../topics';

const TIME_TO_PAY_MS = 1500;

const bus = await startService('order', ['shop_orders (id varchar(40) primary key, status varchar(10) not null)']);

// The row, the event and the timeout commit together, or not at all.
async function placeOrder(order: Order): Promise<void> {
  await bus.transaction(async (tx) => {
    const { rows } = await sql(tx.db, 'select id from shop_orders where id = ?', order.id);
    if (rows.length > 0) return;
    const expiresAt = Date.now() + TIME_TO_PAY_MS;
    await sql(tx.db, "insert into shop_orders values (?, 'open')", order.id);
    await tx.publish(orders, { ...order, expiresAt }, { key: order.id, type: 'order.placed' });
    await tx.publish(timeouts, order, { id: order.id, delay: TIME_TO_PAY_MS });
  });
}

// A timeout that is already on its way cannot be cancelled, so the row decides the race: only one update finds it open.
const CLOSE = "update shop_orders set status = ? where id = ? and status = 'open'";

await bus.subscribe(payments, { group: 'order' }, async ({ data: order }, tx) => {
  const { changed } = await sql(tx.db, CLOSE, 'paid', order.id);
  if (changed) await tx.cancel(timeouts, order.id);
  await tx.publish(orders, order, { key: order.id, type: changed ? 'order.paid' : 'order.paid-late' });
});

await bus.subscribe(timeouts, { group: 'order' }, async ({ data: order }, tx) => {
  const { changed } = await sql(tx.db, CLOSE, 'expired', order.id);
  if (changed) await tx.publish(orders, order, { key: order.id, type: 'order.expired' });
});

ready();
for await (const order of arrivingOrders()) await placeOrder(order);
