import type { RunOptions } from '../options';

export const SERVICES = ['east', 'west'] as const;
export type ServiceName = (typeof SERVICES)[number];

/** Each service has one topic of each flow, on which the other sends to it. */
export const FLOWS = ['bulk', 'contended', 'loose'] as const;
export type Flow = (typeof FLOWS)[number];

export const GROUP = 'bank';
export const MEAN_AMOUNT = 50;
export const HANDLER_TIMEOUT_MS = 3000;

export interface Assignment {
  options: RunOptions;
  /** New for each start. */
  name: string;
  service: ServiceName;
  role: 'producer' | 'consumer';
  brokerUrl: string;
  storeUrl: string;
  logFile: string;
}

/** A moment at which the process harms itself, once. */
export type Trap = 'kill-after-commit' | 'kill-in-handler' | 'kill-before-ack' | 'hang-in-handler';

/** What the run can change in a running process. */
export interface Orders {
  /** Transfers a second from this producer. */
  rate: number;
  skewMs: number;
  trap: Trap | null;
  stop: boolean;
}

export type Signal = 'ready' | 'sprung';

export function topicOf(receiver: ServiceName, flow: Flow): string {
  return `${receiver}-${flow}`;
}

export function otherThan(service: ServiceName): ServiceName {
  return service === 'east' ? 'west' : 'east';
}
