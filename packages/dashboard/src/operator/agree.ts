import type { ActionName } from '../protocol';

/**
 * Asks about `count` messages. More may come to match while a person thinks, so before a change that is final it
 * counts again, and asks again if they have.
 */
export async function agree(
  action: ActionName,
  count: number,
  confirm: (count: number) => Promise<boolean>,
  recount: () => Promise<number>,
): Promise<boolean> {
  if (!(await confirm(count))) return false;
  if (action === 'replay' || action === 'retry') return true;
  const now = await recount();
  return now <= count || agree(action, now, confirm, recount);
}
