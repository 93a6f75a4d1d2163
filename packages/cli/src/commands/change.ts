import { ACTIONS, type ActionName, agree, countOf, VERBS } from '@commitbus/dashboard';
import { type Command, EXIT, UsageError } from '../Command';
import { defineCommand } from '../defineCommand';
import { FILTER_FLAGS, JSON_FLAG, STORE_FLAGS } from '../flags';
import { ACTION_WORDS } from '../format/records';
import { withBus } from '../openBus';

/** The bus takes an undefined field in a change for a mistake. */
function given<T extends object>(fields: T): T {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== undefined)) as T;
}

export function changeCommand(action: ActionName, noun: string, summary: string): Command {
  const { verb, done } = VERBS[action];
  const { scope, apply } = ACTIONS[action];
  return defineCommand({
    usage: `${ACTION_WORDS[action]} [id]`,
    summary,
    details: 'Shows the count and asks first, unless an id picks out one message. Exits 1 if nothing changed.',
    flags: {
      ...FILTER_FLAGS,
      all: { help: `Every ${noun}. Needed when there is no id or filter.` },
      yes: { help: 'Do not ask.' },
      ...STORE_FLAGS,
      ...JSON_FLAG,
    },
    async run(values, [id], terminal) {
      const chosen = given({ id, topic: values.topic, group: values.group, key: values.key });
      if (Object.keys(chosen).length === 0 && !values.all) {
        throw new UsageError('Give an id, --topic, --group, --key or --all');
      }
      const filter = { ...chosen, ...scope };
      const result = await withBus(values, terminal, async (bus) => {
        const recount = (): Promise<number> => bus.records.count(filter);
        const confirm = (count: number): Promise<boolean> => terminal.confirm(`${verb} ${countOf(count, noun)}?`);
        const matched = await recount();
        const plain = values.yes || (id !== undefined && matched === 1);
        const agreed = matched > 0 && (plain || (await agree(action, matched, confirm, recount)));
        return { matched, changed: agreed ? await apply(bus, filter) : 0 };
      });
      const { matched, changed } = result;
      const outcome = `${done} ${countOf(changed, noun)}${changed < matched ? ` of ${matched}` : ''}.`;
      terminal.report(values.json, result, matched > 0 ? outcome : `No ${noun} matches.`);
      return changed > 0 ? EXIT.ok : EXIT.no;
    },
  });
}
