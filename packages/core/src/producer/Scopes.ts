import { AsyncLocalStorage } from 'node:async_hooks';
import type { DelayedMessages } from '../api/Transaction';
import { CommitbusError } from '../errors/CommitbusError';
import type { MaybePromise } from '../runtime/andThen';
import { Pending } from '../runtime/Pending';
import type { Composer } from './Composer';
import { type Destination, publisherOver } from './publisherOver';

export interface ScopeRequest {
  destination: Destination;
  /** Absent for a handler with no transaction. */
  transaction?: { db: unknown };
  /** The subscription whose handler this is. */
  owner?: object;
  /** Ends the scope early. */
  signal?: AbortSignal;
}

interface Scope {
  request: ScopeRequest;
  bus: Scopes;
  open: boolean;
  outer: Scope | undefined;
}

// One for all buses, since each instance slows every promise in the process.
const storage = new AsyncLocalStorage<Scope | undefined>();

function isOpen({ open, request }: Scope): boolean {
  return open && !request.signal?.aborted;
}

/** Runs the work as if no transaction or handler had called it. */
export function unscoped<T>(work: () => T): T {
  return storage.run(undefined, work);
}

/** Gives user code its `tx`, and knows when a call comes from inside such code. */
export class Scopes {
  readonly #composer: Composer;

  constructor(composer: Composer) {
    this.#composer = composer;
  }

  get current(): ScopeRequest | undefined {
    let scope = storage.getStore();
    while (scope && !(scope.bus === this && isOpen(scope))) scope = scope.outer;
    return scope?.request;
  }

  refuseInside(call: string, remedy: string): void {
    if (!this.current) return;
    const message = `${call} was called inside a transaction or handler, and would escape it: ${remedy}`;
    throw new CommitbusError('ESCAPES_TRANSACTION', message);
  }

  /** Also waits for calls on `tx` that the work left running, and fails if one of them does. */
  async run<T>(request: ScopeRequest, work: (tx: DelayedMessages) => MaybePromise<T>): Promise<T> {
    const outer = storage.getStore();
    const scope: Scope = { request, bus: this, open: true, outer: outer?.open ? outer : undefined };
    const calls = new Pending();
    const tx = publisherOver(this.#composer, request.destination, (method, call) => {
      if (isOpen(scope)) return calls.add((async () => call())());
      const message = `tx.${method}() was called after its transaction or handler had ended`;
      return Promise.reject(new CommitbusError('TRANSACTION_ENDED', message));
    });
    try {
      const result = await storage.run(scope, work, Object.assign(tx, request.transaction));
      if (calls.size > 0) await calls.all();
      return result;
    } finally {
      scope.open = false;
    }
  }
}
