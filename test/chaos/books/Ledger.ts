import type { Untyped } from '@commitbus/core';
import type { Books, Posting } from '../checker/History';

/** One service's business tables, in one kind of store. */
export interface Ledger {
  /** Changes the balances and then adds to the journal, so that the balances' locks put the journal in commit order. */
  post(db: Untyped, posting: Posting): Promise<void>;
  // These use a connection of their own, and nothing of the product.
  create(url: string): Promise<void>;
  balances(url: string): Promise<Books['balances']>;
  journal(url: string): Promise<Posting[]>;
}

/** Sorted, so that two postings cannot wait for each other. */
export function balanceChanges({ kind, transfers }: Posting): [string, number][] {
  const changes = new Map<string, number>();
  for (const { account, amount } of transfers) {
    const name = `${kind === 'credit' ? 'in' : 'out'}:${account}`;
    changes.set(name, (changes.get(name) ?? 0) + (kind === 'debit' ? -amount : amount));
  }
  return [...changes].sort(([a], [b]) => (a < b ? -1 : 1));
}
