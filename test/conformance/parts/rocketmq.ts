import type { Part } from './Part';

export const rocketmq: Part = { service: 'rocketmq', options: { proxied: true }, lacks: [], leaseMs: 10_000 };
