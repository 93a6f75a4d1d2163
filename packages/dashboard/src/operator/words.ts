import type { MessageRecord, RecordStage } from '@commitbus/core';
import type { ActionName } from '../protocol';

const UNITS = [
  ['d', 86_400_000],
  ['h', 3_600_000],
  ['m', 60_000],
  ['s', 1000],
] as const;

const WAITING: Record<RecordStage, string> = {
  outbox: 'outbox',
  delayed: 'delayed',
  prepared: 'in doubt',
  receipt: 'awaiting receipt',
  inbox: 'parked',
};

export const VERBS: Record<ActionName, { verb: string; done: string }> = {
  replay: { verb: 'Replay', done: 'Replayed' },
  discard: { verb: 'Discard', done: 'Discarded' },
  retry: { verb: 'Retry', done: 'Retrying' },
  release: { verb: 'Release', done: 'Released' },
  cancel: { verb: 'Cancel', done: 'Cancelled' },
  commit: { verb: 'Commit', done: 'Committed' },
  rollback: { verb: 'Roll back', done: 'Rolled back' },
};

export function formatAge(ms: number): string {
  const [unit, size] = UNITS.find(([, each]) => ms >= 2 * each) ?? UNITS[3];
  return `${Math.floor(Math.max(0, ms) / size)}${unit}`;
}

export function formatCount(count: number): string {
  return count.toLocaleString('en-US');
}

export function countOf(count: number, noun: string): string {
  return `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;
}

export function placeOf({ stage, state }: Pick<MessageRecord, 'stage' | 'state'>): string {
  if (state === 'waiting') return WAITING[stage];
  return state === 'dead' && stage !== 'inbox' ? `dead (${stage})` : state;
}
