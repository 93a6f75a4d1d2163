import type { BrokerGroup, BrokerTopic } from '@commitbus/core';

/** The one line that a worker reads. The end of its input tells it to close its bus. */
export interface WorkerPlan {
  broker: string;
  store?: string;
  plugin?: string;
  busName: string;
  topic: string;
  group: string;
  /** The ledger's table, if the case has one. */
  table?: string;
  script: string;
  args: unknown;
}

/** Tells events from whatever else a driver prints. */
export const EVENT_MARK = '@conformance ';

export interface WorkerEvent {
  kind:
    | 'loaded'
    | 'ready'
    | 'began'
    | 'ended'
    | 'accepted'
    | 'failed'
    | 'dying'
    | 'freezing'
    | 'closed'
    | 'provisioned';
  id?: string;
  /** Microseconds on the machine's monotonic clock, which its processes share. */
  at: number;
  provisioned?: { topic: BrokerTopic; groups: BrokerGroup[] };
}

/** Writes to a pipe are synchronous, so an event outlives a SIGKILL on the next line. */
export function report(kind: WorkerEvent['kind'], fields: Pick<WorkerEvent, 'id' | 'provisioned'> = {}): void {
  const event: WorkerEvent = { kind, at: Number(process.hrtime.bigint() / 1000n), ...fields };
  process.stdout.write(`${EVENT_MARK}${JSON.stringify(event)}\n`);
}
