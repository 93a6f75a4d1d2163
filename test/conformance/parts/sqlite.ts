import type { Part } from './Part';

export const sqlite: Part = { lacks: ['concurrent-transactions', 'store-restart', 'store-proxy'], leaseMs: 6000 };
