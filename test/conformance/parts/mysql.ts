import type { Part } from './Part';

export const mysql: Part = { service: 'mysql', lacks: [], leaseMs: 6000 };
