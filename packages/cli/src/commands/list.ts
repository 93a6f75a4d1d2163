import type { Page, RecordFilter } from '@commitbus/core';
import { type RecordPage, readPage } from '@commitbus/dashboard';
import { type Command, EXIT } from '../Command';
import { defineCommand } from '../defineCommand';
import { FILTER_FLAGS, JSON_FLAG, PAGE_FLAGS, pageOf, STORE_FLAGS } from '../flags';
import { recordTable } from '../format/records';
import { withBus } from '../openBus';
import type { Terminal } from '../Terminal';

export function noteMore({ more }: RecordPage, { limit, offset }: Required<Page>, terminal: Terminal): void {
  if (more) terminal.note(`There are more: add --offset ${offset + limit}`);
}

export function listCommand(word: string, what: string, scope: RecordFilter): Command {
  return defineCommand({
    usage: `${word} list`,
    summary: `List ${what}, oldest first`,
    details: 'Exits 0 even if there are none.',
    flags: { ...FILTER_FLAGS, ...PAGE_FLAGS, ...STORE_FLAGS, ...JSON_FLAG },
    async run(values, _, terminal) {
      const { topic, group, key } = values;
      const page = pageOf(values);
      const found = await withBus(values, terminal, (bus) => readPage(bus, { topic, group, key, ...scope }, page));
      terminal.report(values.json, found, found.records.length > 0 ? recordTable(found.records) : `No ${what}.`);
      noteMore(found, page, terminal);
      return EXIT.ok;
    },
  });
}
