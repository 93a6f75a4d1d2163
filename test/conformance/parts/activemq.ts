import type { Part } from './Part';

export const activemq: Part = { service: 'activemq', lacks: ['broker-half-messages'], leaseMs: 10_000 };
