import { HORIZON_MS } from '../relay/Scheduler';
import { Renewer } from '../runtime/Renewer';
import { Worker } from '../runtime/Worker';
import type { StoreSide } from '../StoreSide';
import type { InboxScope, ParkedMessage } from '../store/InboxStore';
import type { Job } from './Job';

/** Brings a subscription its parked messages as they fall due, and keeps their leases while they run. */
export class ParkedFeed {
  readonly leases: Renewer<number>;
  readonly #taken = new Set<number>();
  readonly #worker: Worker;
  readonly #unwatch: () => void;

  constructor(side: StoreSide, scope: InboxScope, capacity: number, take: (parked: ParkedMessage) => void) {
    const { store, scheduler, reporter } = side;
    this.leases = new Renewer((seqs, leaseMs) => store.inbox.renew(seqs, leaseMs), reporter.fault);
    this.#worker = new Worker(async () => {
      const room = capacity - this.#taken.size;
      if (room <= 0) return;
      const due = await store.inbox.due(scope, [...this.#taken], room);
      for (const parked of due) {
        this.#taken.add(parked.seq);
        take(parked);
      }
      scheduler.ran(due.length > 0);
    }, reporter.fault);
    this.#unwatch = scheduler.watch({ kind: 'parked', ...scope }, this.#worker);
  }

  dueIn(ms: number): void {
    if (ms <= HORIZON_MS) this.#worker.wakeIn(ms);
  }

  /** The job has left the subscription. The next of its key, or of a backlog, may be due now. */
  ended({ parked }: Job): void {
    if (!parked) return;
    void this.leases.release(parked.seq);
    this.#taken.delete(parked.seq);
    this.#worker.wake();
  }

  stop(): void {
    this.#unwatch();
    void this.#worker.stop();
  }
}
