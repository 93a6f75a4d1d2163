import type { Need } from '@commitbus/conformance';
import type { ServiceName, ServiceOptions } from '../../services';

/** A broker or a store, as the pairings use it. */
export interface Part {
  /** Absent for what needs no server. */
  service?: ServiceName;
  options?: ServiceOptions;
  /** Exactly the needs that it cannot meet, whatever it is paired with. */
  lacks: Need[];
  undeletable?: RegExp;
  /** Its longest lease or session timeout. */
  leaseMs: number;
}
