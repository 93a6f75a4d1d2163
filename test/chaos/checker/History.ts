/** Every time is epoch milliseconds by the host's true clock. */
export interface Transfer {
  id: string;
  topic: string;
  /** Debited in the sending service, and credited in the other. */
  account: string;
  amount: number;
  /** It was published with its account as the key. */
  ordered?: true;
  /** No handler may see it before. */
  due?: number;
  /** Its handler throws on this many attempts. */
  failures?: number;
  /** Its handler never succeeds, so it must end as a dead letter. */
  poison?: true;
}

/** What one committed business transaction wrote. A refund is written only when `cancel` gave true. */
export interface Posting {
  kind: 'debit' | 'refund' | 'credit';
  at: number;
  by: string;
  transfers: Transfer[];
}

export interface Books {
  /** For any one account, in commit order. */
  journal: Posting[];
  /** By `out:<account>` and `in:<account>`. */
  balances: Record<string, number>;
}

/** What a client saw: how its transaction ended, a call of its handler, or an error. */
export interface LogLine {
  event: 'committed' | 'rolled-back' | 'unknown' | 'called' | 'error';
  at: number;
  by: string;
  ids: string[];
  note?: string;
}

/** A message that a store still shows to operators. */
export interface Leftover {
  id: string;
  stage: string;
  dead: boolean;
  error?: string;
}

export interface Fault {
  kind: string;
  target: string;
  from: number;
  to: number;
  /** A whole server was away. */
  outage: boolean;
}

export interface History {
  /** By service. */
  books: Record<string, Books>;
  log: LogLine[];
  leftovers: Leftover[];
  faults: Fault[];
}
