import type { RecordFilter } from '@commitbus/core';
import { type ActionName, type Answers, REQUEST_HEADER } from '../src/protocol';

const TOKEN_KEY = 'commitbus-token';

type Params = RecordFilter & { text?: string; offset?: number; action?: ActionName };

/** Moves a token out of the address bar. It is no cookie, since every port of a host would get that. */
export function keepToken(): void {
  const token = new URLSearchParams(location.hash.slice(1)).get('token');
  if (!token) return;
  sessionStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, '', location.pathname);
}

export async function ask<Name extends keyof Answers>(
  op: Name,
  params: Params = {},
  signal?: AbortSignal,
): Promise<Answers[Name]> {
  const given = Object.entries({ op, ...params }).filter(([, value]) => value !== undefined);
  const token = sessionStorage.getItem(TOKEN_KEY);
  const response = await fetch(`?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}`, {
    method: op === 'change' ? 'POST' : 'GET',
    headers: { [REQUEST_HEADER]: '1', ...(token && { authorization: `Bearer ${token}` }) },
    signal,
  });
  const type = response.headers.get('content-type') ?? '';
  if (response.ok && type.includes('json')) return response.json();
  if (type.startsWith('text/plain')) throw new Error(await response.text());
  throw new Error(`Something other than the dashboard answered (${response.status}). You may need to sign in again`);
}
