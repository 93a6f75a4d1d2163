import { laneOf } from '../message/Envelope';
import type { InboxWork } from '../store/InboxStore';
import type { StoreConnection } from '../store/Store';

/** A fact that is written once, as an inbox record, and is forgotten with the inbox's retention. */
export interface Mark {
  /** Has a colon, which no user's group can. */
  group: `commitbus:${string}`;
  topic: string;
}

/** Writes the marks and runs the work in one transaction. False, with nothing done, if one of them exists. */
export async function markOnce<Db>(
  store: StoreConnection<Db>,
  { group, topic }: Mark,
  ids: string[],
  limits: { timeoutMs: number; signal: AbortSignal },
  work: InboxWork<Db>,
): Promise<boolean> {
  const envelopes = ids.map((id) => ({
    topic,
    id,
    lane: laneOf(topic, undefined),
    headers: {},
    body: new Uint8Array(),
  }));
  return store.inbox.handle({ group, topic, ordered: false }, envelopes, limits, work);
}

export async function isMarked(store: StoreConnection, mark: Mark, id: string): Promise<boolean> {
  return (await store.records.count({ ...mark, stage: 'inbox', id })) > 0;
}
