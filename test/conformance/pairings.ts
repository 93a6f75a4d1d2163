import type { Need } from '@commitbus/conformance';
import type { ServiceName, Settings } from '../services';

export interface Part {
  /** Absent for what needs no server. */
  service?: ServiceName;
  settings?: Settings;
  /** Exactly the needs that it cannot meet, whatever it is paired with. */
  lacks: Need[];
  /** Its longest lease or session timeout. */
  leaseMs: number;
}

export const BROKERS = {
  embedded: { lacks: ['broker-half-messages', 'broker-restart', 'broker-wipe', 'broker-proxy'], leaseMs: 3000 },
  rabbitmq: { service: 'rabbitmq', lacks: ['broker-half-messages'], leaseMs: 9000 },
} satisfies Record<string, Part>;

export const STORES = {
  none: {
    lacks: ['store', 'ledger', 'join', 'savepoints', 'concurrent-transactions', 'store-restart', 'store-proxy'],
    leaseMs: 0,
  },
  sqlite: { lacks: ['concurrent-transactions', 'store-restart', 'store-proxy'], leaseMs: 6000 },
  postgres: { service: 'postgres', lacks: [], leaseMs: 6000 },
} satisfies Record<string, Part>;

export interface Pairing {
  broker: keyof typeof BROKERS;
  store: keyof typeof STORES;
  /** Needs whose cases another pairing of this broker or this store runs. */
  leaveOut: Need[];
}

export const BROKER_FAULTS: Need[] = ['broker-restart', 'broker-wipe', 'broker-proxy'];
export const STORE_FAULTS: Need[] = ['store-restart', 'store-proxy'];

/** What CI runs. A case may be `not-run` only for a need that its parts lack or its row leaves out. */
export const PAIRINGS: Pairing[] = [
  { broker: 'embedded', store: 'sqlite', leaveOut: ['storeless'] },
  { broker: 'embedded', store: 'none', leaveOut: [] },
  { broker: 'embedded', store: 'postgres', leaveOut: ['storeless'] },
  { broker: 'rabbitmq', store: 'postgres', leaveOut: ['storeless', ...STORE_FAULTS] },
  { broker: 'rabbitmq', store: 'sqlite', leaveOut: ['storeless', ...BROKER_FAULTS] },
  { broker: 'rabbitmq', store: 'none', leaveOut: [] },
];

/** Every broker with every store, and nothing left out. */
export const FULL_MATRIX: Pairing[] = (Object.keys(BROKERS) as Pairing['broker'][]).flatMap((broker) =>
  (Object.keys(STORES) as Pairing['store'][]).map((store) => ({ broker, store, leaveOut: [] })),
);
