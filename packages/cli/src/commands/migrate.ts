import { CommitbusError } from '@commitbus/core';
import { EXIT } from '../Command';
import { defineCommand } from '../defineCommand';
import { DEFAULT_NAME, JSON_FLAG, STORE_FLAGS } from '../flags';
import { storeOf } from '../openBus';

async function schemaOf(storeName: string): Promise<string> {
  const { schemaSql }: { schemaSql?(): string } = await import(/* @vite-ignore */ `@commitbus/${storeName}`);
  if (!schemaSql) throw new CommitbusError('UNSUPPORTED', `A ${storeName} store has no SQL schema`);
  return schemaSql();
}

export const migrate = defineCommand({
  usage: 'migrate',
  summary: "Create or upgrade the store's tables",
  details: 'It is safe to repeat, and to run in many processes at once. All bus names share the tables.',
  flags: {
    print: { help: 'Print the SQL for an empty database, without connecting.' },
    store: STORE_FLAGS.store,
    ...JSON_FLAG,
  },
  async run(values, _, terminal) {
    const store = await storeOf(values);
    if (values.print) {
      const sql = await schemaOf(store.name);
      terminal.report(values.json, { store: store.name, sql }, sql.trimEnd());
    } else {
      await (await store.open({ busName: DEFAULT_NAME, migrate: true })).close();
      terminal.report(values.json, { store: store.name }, `The ${store.name} schema is up to date.`);
    }
    return EXIT.ok;
  },
});
