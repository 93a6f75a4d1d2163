import type { Page, RecordFilter } from '@commitbus/core';
import { PAGE_SIZE, type RecordPage, type RecordSummary } from '../protocol';
import type { OperatedBus } from './actions';
import { summaryOf } from './views';

/** Holds only a few bodies at a time, however long the page. */
export async function readPage(
  bus: OperatedBus,
  filter: RecordFilter,
  { limit, offset }: Required<Page>,
): Promise<RecordPage> {
  const records: RecordSummary[] = [];
  while (records.length <= limit) {
    const step = Math.min(PAGE_SIZE + 1, limit + 1 - records.length);
    const found = await bus.records.list({ ...filter, limit: step, offset: offset + records.length });
    records.push(...found.map(summaryOf));
    if (found.length < step) break;
  }
  return { records: records.slice(0, limit), more: records.length > limit };
}

/** A page of the records with this id, then a page of the others with this key. */
export async function search(
  bus: OperatedBus,
  text: string,
  filter: RecordFilter,
  page: Required<Page>,
): Promise<RecordPage> {
  const byId = await readPage(bus, { ...filter, id: text }, page);
  const byKey = await readPage(bus, { ...filter, key: text }, page);
  return {
    records: [...byId.records, ...byKey.records.filter(({ id, key }) => id !== key)],
    more: byId.more || byKey.more,
  };
}
