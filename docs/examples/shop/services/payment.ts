import { whenCustomerPays } from '../harness/customers';
import { ready, startService } from '../service';
import { sql } from '../sql';
import { charges, orders, payments } from '../topics';

const bus = await startService('payment', [
  'shop_ledger (order_id varchar(40) not null, kind varchar(10) not null, cents integer not null)',
]);

await bus.subscribe(charges, { group: 'payment' }, async ({ data: order }, tx) => {
  await sql(tx.db, "insert into shop_ledger values (?, 'charge', ?)", order.id, order.cents);
  await tx.publish(payments, order);
});

await bus.subscribe(
  orders,
  { group: 'payment', types: ['order.placed', 'order.paid-late'] },
  async ({ type, data: order }, tx) => {
    if (type === 'order.paid-late') {
      await sql(tx.db, "insert into shop_ledger values (?, 'refund', ?)", order.id, -order.cents);
      return;
    }
    // A delayed message stands in for the customer at the payment page.
    const deliverAt = whenCustomerPays(order);
    if (deliverAt) await tx.publish(charges, order, { deliverAt });
  },
);

ready();
