import type { Part } from './Part';

export const rabbitmq: Part = { service: 'rabbitmq', lacks: ['broker-half-messages'], leaseMs: 9000 };
