import { countOf } from '../src/operator/words';
import type { RecordDetail, RecordSummary } from '../src/protocol';
import { ask } from './ask';
import { actionButton } from './change';
import { button, byId, element } from './dom';
import { notify } from './notice';

/** Laying out two megabytes of text would stall the page. */
const MAX_SHOWN = 50_000;

function definitions(fields: Record<string, string | number | undefined>): HTMLElement {
  const pairs = Object.entries(fields).flatMap(([name, value]) =>
    value === undefined ? [] : [element('dt', '', name), element('dd', '', String(value))],
  );
  return element('dl', '', ...pairs);
}

function block(heading: string, text: string, className = ''): HTMLElement[] {
  return [element('h3', '', heading), Object.assign(element('pre', className, text), { tabIndex: 0 })];
}

function download({ body, bodyEncoding }: RecordDetail): void {
  const bytes = bodyEncoding === 'utf8' ? body : Uint8Array.from(atob(body), (byte) => byte.charCodeAt(0));
  const href = URL.createObjectURL(new Blob([bytes], { type: 'application/octet-stream' }));
  Object.assign(element('a'), { href, download: 'body.bin' }).click();
  URL.revokeObjectURL(href);
}

function content(record: RecordDetail): HTMLElement[] {
  const { body, headers, error } = record;
  const notes = [
    countOf(record.size, 'byte'),
    ...(record.bodyEncoding === 'base64' ? ['as base64'] : []),
    ...(body.length > MAX_SHOWN ? ['only the start is shown'] : []),
  ];
  return [
    definitions({
      Where: record.place,
      Topic: record.topic,
      Group: record.group,
      Key: record.key,
      Type: record.type,
      Attempts: record.attempts || undefined,
      Since: record.storedAt,
      Due: record.dueAt,
    }),
    ...(error ? block('Error', error, 'dead') : []),
    ...(Object.keys(headers).length > 0 ? [element('h3', '', 'Headers'), definitions(headers)] : []),
    ...(body ? block(`Body (${notes.join(', ')})`, body.slice(0, MAX_SHOWN)) : []),
  ];
}

export async function openDetail({ stage, state, topic, group, id, key }: RecordSummary): Promise<void> {
  const filter = { stage, state, topic, group, id, key };
  const { record } = await ask('show', filter);
  if (!record) return notify('That message has moved on. Find it by its id to see where');
  byId('detail-heading').textContent = id;
  byId('detail-content').replaceChildren(...content(record));
  byId('detail-actions').replaceChildren(
    ...(record.body ? [button('', 'Download body', () => download(record))] : []),
    ...record.actions.map((action) => actionButton(action, filter)),
  );
  byId<HTMLDialogElement>('detail').showModal();
}
