import type { Page } from '@commitbus/core';
import { type Flags, type Values, wholeNumber } from './readArguments';

export const JSON_FLAG = { json: { help: 'Print JSON.' } } satisfies Flags;

export const STORE_FLAGS = {
  store: { value: '<url>', help: "The service's database.", env: 'STORE_URL' },
  name: { value: '<name>', help: "The bus's name, if it is not 'default'.", env: 'COMMITBUS_NAME' },
} satisfies Flags;

export const BROKER_FLAG = { broker: { value: '<url>', help: 'The broker.', env: 'BROKER_URL' } } satisfies Flags;

export const PROVISION_FLAG = { 'no-provision': { help: 'Create nothing in the broker.' } } satisfies Flags;

export const SENDING_FLAGS = {
  ...BROKER_FLAG,
  topics: { value: '<file>', help: "The service's 'topics' option, as JSON." },
  ...PROVISION_FLAG,
} satisfies Flags;

export const PLACE_FLAGS = {
  topic: { value: '<topic>', help: 'Only this topic.' },
  group: { value: '<group>', help: 'Only this group.' },
} satisfies Flags;

export const FILTER_FLAGS = { ...PLACE_FLAGS, key: { value: '<key>', help: 'Only this key.' } } satisfies Flags;

export const PAGE_FLAGS = {
  limit: { value: '<count>', help: 'Show at most this many. Default: 50.' },
  offset: { value: '<count>', help: 'Skip this many.' },
} satisfies Flags;

export function pageOf({ limit = '50', offset = '0' }: Values<typeof PAGE_FLAGS>): Required<Page> {
  return { limit: wholeNumber('--limit', limit, 1), offset: wholeNumber('--offset', offset, 0) };
}

/** The bus takes an undefined field in a change for a mistake. */
export function given<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}
