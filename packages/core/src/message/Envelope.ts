import { hash, randomInt } from 'node:crypto';

/** A message as stores keep it. */
export interface Envelope {
  topic: string;
  /** At most 255 bytes of well-formed text with no NUL, as is `key`. */
  id: string;
  key?: string;
  /** A 48-bit number. Messages with one topic and key share it; each other message has its own. */
  lane: number;
  /** Wire headers: the metadata and the user's own. Any text, NUL included. */
  headers: Record<string, string>;
  body: Uint8Array;
}

/** Part of the stored format. */
export const SHARD_COUNT = 16;

/** A 48-bit hash that is part of the stored format, and of how adapters spread keys. */
export function stableHash(text: string): number {
  return Number.parseInt(hash('sha256', text).slice(0, 12), 16);
}

export function laneOf(topic: string, key: string | undefined): number {
  return key === undefined ? randomInt(2 ** 48 - 1) : stableHash(`${topic}\n${key}`);
}
