import type { RecordFilter } from '@commitbus/core';
import { readPage } from '@commitbus/dashboard';
import { type Command, EXIT } from '../Command';
import { defineCommand } from '../defineCommand';
import { FILTER_FLAGS, JSON_FLAG, STORE_FLAGS } from '../flags';
import { recordTable } from '../format/records';
import { withBus } from '../openBus';
import { noteMore, PAGE_FLAGS, pageOf } from '../paging';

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
