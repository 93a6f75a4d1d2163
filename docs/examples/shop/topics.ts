import { type TopicOptions, topic } from '@commitbus/core';

export interface Order {
  id: string;
  sku: string;
  quantity: number;
  cents: number;
}

/** Types: `order.placed`, `order.paid`, `order.expired`, and `order.paid-late` for money that must go back. */
export const orders = topic<Order & { expiresAt?: number }>('shop.orders');
export const timeouts = topic<Order>('shop.timeouts');
export const charges = topic<Order>('shop.charges');
export const payments = topic<Order>('shop.payments');

/** A declared group misses nothing, whichever service starts first. */
export const topics: Record<string, TopicOptions> = {
  [orders.name]: { groups: [{ name: 'stock', ordered: true }, 'payment'] },
  [payments.name]: { groups: ['order'] },
};
