import type { Part } from './Part';

export const postgres: Part = { service: 'postgres', lacks: [], leaseMs: 6000 };
