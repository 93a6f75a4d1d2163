import type { Verdict } from '../api/TransactionalProducer';
import type { Envelope } from '../message/Envelope';

/** Whoever holds a topic's half messages: the store, or the broker. */
export interface HalfBackend {
  /** Holds the message unseen. Gives the function that settles it, which never rejects. */
  prepare(envelope: Envelope): Promise<(verdict: Verdict) => Promise<void>>;
  close(): Promise<void>;
}
