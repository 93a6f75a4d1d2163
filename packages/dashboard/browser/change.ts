import type { RecordFilter } from '@commitbus/core';
import { agree } from '../src/operator/agree';
import { countOf, VERBS } from '../src/operator/words';
import type { ActionName } from '../src/protocol';
import { ask } from './ask';
import { button, byId } from './dom';
import { notify, notifyFailure } from './notice';

/** An action with a consequence here is final, and always asks first. The others ask only for several messages. */
const CONSEQUENCES: Partial<Record<ActionName, string>> = {
  discard: 'What is discarded is never handled.',
  release: 'It is delivered now, ahead of its time.',
  cancel: 'It is never delivered.',
  commit: 'It is delivered. Be sure that its local work committed.',
  rollback: 'Be sure that its local work can never commit.',
};

export const CHANGED = 'commitbus-changed';

function confirmed(verb: string, count: number, consequence = ''): Promise<boolean> {
  const dialog = byId<HTMLDialogElement>('confirm');
  byId('question').textContent = `${verb} ${countOf(count, 'message')}?`;
  byId('consequence').textContent = consequence;
  byId('yes').textContent = `Yes, ${verb.toLowerCase()}`;
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === 'yes');
  });
}

async function change(action: ActionName, filter: RecordFilter): Promise<void> {
  const { verb, done } = VERBS[action];
  const final = CONSEQUENCES[action];
  const recount = async (): Promise<number> => (await ask('count', filter)).count;
  const count = await recount();
  const asks = count > 1 || (final && count > 0);
  if (asks && !(await agree(action, count, (shown) => confirmed(verb, shown, final), recount))) return;
  byId<HTMLDialogElement>('detail').close();
  notify('Working…');
  const changed = count > 0 ? (await ask('change', { ...filter, action })).changed : 0;
  notify(changed > 0 ? `${done} ${countOf(changed, 'message')}` : 'Nothing changed: it has moved on, or is under way');
  dispatchEvent(new Event(CHANGED));
}

export function actionButton(action: ActionName, filter: RecordFilter, suffix = ''): HTMLButtonElement {
  let running = false;
  return button(CONSEQUENCES[action] ? '' : 'primary', VERBS[action].verb + suffix, async () => {
    if (running) return;
    running = true;
    await change(action, filter).catch((error) => {
      byId<HTMLDialogElement>('detail').close();
      notifyFailure(error);
    });
    running = false;
  });
}
