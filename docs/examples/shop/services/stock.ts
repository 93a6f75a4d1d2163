import { ready, startService } from '../service';
import { sql } from '../sql';
import { orders } from '../topics';

const bus = await startService('stock', [
  'shop_stock (sku varchar(40) primary key, available integer not null)',
  'shop_stock_moves (order_id varchar(40) not null, kind varchar(10) not null)',
]);

// Nothing here guards against a repeat: the inbox does. `ordered` keeps a return from overtaking its reservation.
await bus.subscribe(
  orders,
  { group: 'stock', ordered: true, types: ['order.placed', 'order.expired'] },
  async ({ type, data: order }, tx) => {
    const [kind, change] = type === 'order.placed' ? ['reserve', -order.quantity] : ['return', order.quantity];
    await sql(tx.db, 'update shop_stock set available = available + ? where sku = ?', change, order.sku);
    await sql(tx.db, 'insert into shop_stock_moves values (?, ?)', order.id, kind);
  },
);

ready();
