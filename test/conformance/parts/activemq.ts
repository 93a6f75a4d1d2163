import type { Part } from './Part';

export const activemq: Part = {
  service: 'activemq',
  lacks: ['broker-half-messages'],
  undeletable: /STOMP cannot delete/,
  leaseMs: 10_000,
};
