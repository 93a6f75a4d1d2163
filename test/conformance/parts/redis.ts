import type { Part } from './Part';

export const redis: Part = { service: 'redis', lacks: ['join', 'savepoints'], leaseMs: 6000 };
