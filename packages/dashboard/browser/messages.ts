import type { RecordFilter } from '@commitbus/core';
import { PAGE_SIZE, type RecordSummary } from '../src/protocol';
import { ask } from './ask';
import { badge } from './badge';
import { actionButton, CHANGED } from './change';
import { openDetail } from './detail';
import { button, byId, cells, element } from './dom';
import { notifyFailure } from './notice';

interface View {
  label: string;
  filter: RecordFilter & { text?: string };
}

export const DEAD_LETTERS = { label: 'Dead letters', filter: { state: 'dead' } } satisfies View;

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: 'short', timeStyle: 'medium' });

let shown: { view: View; offset: number } = { view: DEAD_LETTERS, offset: 0 };
let loading = new AbortController();

function recordRow(record: RecordSummary): HTMLElement {
  const open = button('link', record.id, () => openDetail(record).catch(notifyFailure));
  const since = TIME.format(Date.parse(record.storedAt));
  return element('tr', '', ...cells(open, record.key, record.topic, record.group, badge(record), since, record.error));
}

async function load(view: View, offset: number): Promise<void> {
  const { label, filter } = view;
  const { records, more } = await ask('list', { ...filter, offset }, loading.signal);
  if (records.length === 0 && offset > 0 && !more) return load(view, 0);
  shown = { view, offset };
  const bulk = filter.state === 'dead' && records.length > 0 ? (['replay', 'discard'] as const) : [];
  byId('heading').textContent = more || offset > 0 ? `${label}, page ${offset / PAGE_SIZE + 1}` : label;
  byId('bulk').replaceChildren(...bulk.map((action) => actionButton(action, filter, ' all')));
  byId('records').replaceChildren(...records.map(recordRow));
  byId('none').hidden = records.length > 0;
  byId<HTMLButtonElement>('previous').disabled = offset === 0;
  byId<HTMLButtonElement>('next').disabled = !more;
}

/** Drops the request before it, so that quick clicks do not queue up scans. */
export async function showMessages(view = shown.view, offset = shown.offset): Promise<void> {
  loading.abort();
  const own = new AbortController();
  loading = own;
  byId('records').ariaBusy = 'true';
  await load(view, offset).catch(notifyFailure);
  if (loading === own) byId('records').ariaBusy = 'false';
}

export async function browse(view: View, offset = 0): Promise<void> {
  byId('heading').focus();
  await showMessages(view, offset);
  byId('messages').scrollIntoView({ block: 'nearest' });
}

byId('refresh').onclick = () => showMessages();
byId('previous').onclick = () => browse(shown.view, shown.offset - PAGE_SIZE);
byId('next').onclick = () => browse(shown.view, shown.offset + PAGE_SIZE);
addEventListener(CHANGED, () => browse(shown.view, shown.offset));
