import {
  CommitbusError,
  type OutgoingMessage,
  type PublishItem,
  type RetryOptions,
  type Topic,
  topic,
} from '@commitbus/core';

export const QUICK_RETRY: RetryOptions = { maxAttempts: 3, backoff: 20, maxBackoff: 20 };
export const ENDLESS_RETRY: RetryOptions = { maxAttempts: 100_000, backoff: 100, maxBackoff: 100 };

export function range(count: number): number[] {
  return Array.from({ length: count }, (_, n) => n);
}

export function numbered(stem: string, count: number): string[] {
  return range(count).map((n) => `${stem}${n}`);
}

/** Ids of the form `<key>:<n>`, with the keys taking turns. */
export function keyedIds(keyCount: number, perKey: number): string[] {
  return range(perKey).flatMap((n) => numbered('k', keyCount).map((key) => `${key}:${n}`));
}

export function keyOf(id: string): string | undefined {
  return id.includes(':') ? id.split(':')[0] : undefined;
}

/** An id of the form `<key>:<n>` gets that key. */
export function item(id: string): PublishItem<unknown> & { id: string } {
  return { id, key: keyOf(id), data: { id } };
}

/** A message to send to a broker without core. */
export function wireMessage(topicName: string, id: string): OutgoingMessage {
  return { topic: { name: topicName }, id, headers: { ce_id: id }, body: Buffer.from('1') };
}

/** A topic whose data is the body, unread. */
export function bytesTopic(name: string): Topic<Uint8Array> {
  return topic<Uint8Array>(name, { codec: { encode: (bytes) => bytes, decode: (bytes) => bytes } });
}

export function outageError(): CommitbusError {
  return new CommitbusError('BROKER_UNAVAILABLE', 'An outage staged by the conformance suite');
}
