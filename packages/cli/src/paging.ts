import type { Page } from '@commitbus/core';
import type { RecordPage } from '@commitbus/dashboard';
import { type Flags, type Values, wholeNumber } from './readArguments';
import type { Terminal } from './Terminal';

export const PAGE_FLAGS = {
  limit: { value: '<count>', help: 'Show at most this many. Default: 50.' },
  offset: { value: '<count>', help: 'Skip this many.' },
} satisfies Flags;

export function pageOf({ limit = '50', offset = '0' }: Values<typeof PAGE_FLAGS>): Required<Page> {
  return { limit: wholeNumber('--limit', limit, 1), offset: wholeNumber('--offset', offset, 0) };
}

export function noteMore({ more }: RecordPage, { limit, offset }: Required<Page>, terminal: Terminal): void {
  if (more) terminal.note(`There are more: add --offset ${offset + limit}`);
}
