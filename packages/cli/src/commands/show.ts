import { countOf, detailOf } from '@commitbus/dashboard';
import { EXIT, UsageError } from '../Command';
import { defineCommand } from '../defineCommand';
import { FILTER_FLAGS, JSON_FLAG, STORE_FLAGS } from '../flags';
import { recordDetail } from '../format/records';
import { withBus } from '../openBus';

export const showDeadLetter = defineCommand({
  usage: 'dead show <id>',
  summary: "Show a dead letter's error, headers and body",
  details: 'An id can be dead in several groups, and each is shown. Exits 1 if there is none.',
  flags: {
    ...FILTER_FLAGS,
    body: { help: 'Print only the body: byte for byte, unless to a terminal.' },
    ...STORE_FLAGS,
    ...JSON_FLAG,
  },
  async run(values, [id], terminal) {
    const { topic, group, key } = values;
    if (values.body && values.json) throw new UsageError('Give --body or --json, not both');
    const letters = await withBus(values, terminal, (bus) =>
      bus.deadLetters.list({ id, topic, group, key, limit: 50 }),
    );
    const records = letters.map(detailOf);
    const [first] = letters;
    if (!first) terminal.note('No dead letter has that id. See where it is with: commitbus find');
    if (!values.body) {
      if (first || values.json) terminal.report(values.json, { records }, records.map(recordDetail).join('\n\n---\n'));
    } else if (first) {
      if (letters.some(({ body }) => Buffer.compare(body, first.body) !== 0)) {
        throw new UsageError(`${countOf(letters.length, 'dead letter')} have that id: add --topic, --group or --key`);
      }
      if (terminal.host.stdout.isTTY) terminal.print(detailOf(first).body);
      else terminal.host.stdout.write(first.body);
    }
    return first ? EXIT.ok : EXIT.no;
  },
});
