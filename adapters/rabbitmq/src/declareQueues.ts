import type { Channel, Options } from 'amqplib';
import { isAbsent, PRECONDITION_FAILED, replyCode } from './errors';
import type { Link } from './Link';
import { scratchQueue, unfinishedMark } from './names';

// A broker that dies while it creates a quorum queue comes back with one that exists and never elects a leader. Only
// deleting cures that, and a queue that has lost its quorum looks the same. So a new queue carries a mark from before
// it is declared until before it is bound, and only a marked queue, to which nothing was ever routed, is deleted.

async function mark(channel: Channel, queue: string): Promise<void> {
  const name = unfinishedMark(queue);
  await channel.assertExchange(name, 'fanout', { internal: true });
  await channel.bindExchange(name, name, '');
}

async function stateOf(probe: Channel, queue: string): Promise<'absent' | 'unfinished' | 'finished'> {
  try {
    // Refused for a mark, which is bound to itself. Asking if it exists would put an error in the broker's log each time.
    await probe.deleteExchange(unfinishedMark(queue), { ifUnused: true });
    await probe.checkQueue(queue);
    return 'finished';
  } catch (error) {
    if (replyCode(error) === PRECONDITION_FAILED) return 'unfinished';
    if (isAbsent(error)) return 'absent';
    throw error;
  }
}

/**
 * 3.10 saves its record of a new quorum queue late: killed within a second, it comes back without the newest one's
 * leader and messages. Creating one more queue forces the record out.
 */
async function saveRecords(channel: Channel, scratch: string): Promise<void> {
  await channel.deleteQueue(scratch);
  await channel.assertQueue(scratch, { arguments: { 'x-queue-type': 'quorum' } });
  await channel.deleteQueue(scratch);
}

/** Leaves each queue working, and safe from the broker's death. The caller holds their lock, and binds them after. */
export async function declareQueues(
  link: Link,
  channel: Channel,
  queues: Record<string, Options.AssertQueue>,
): Promise<void> {
  const created: string[] = [];
  for (const [name, options] of Object.entries(queues)) {
    const state = await link.withChannel((probe) => stateOf(probe, name));
    if (state === 'absent') await mark(channel, name);
    const { messageCount, consumerCount } = await channel.assertQueue(name, options);
    // With messages or consumers it works, and someone has put it to use by hand.
    if (state === 'unfinished' && messageCount + consumerCount === 0) {
      await channel.deleteQueue(name);
      await channel.assertQueue(name, options);
    }
    if (state !== 'finished') created.push(name);
  }
  const newest = created.at(-1);
  if (newest !== undefined) await saveRecords(channel, scratchQueue(newest));
  for (const name of created) await channel.deleteExchange(unfinishedMark(name));
}

/** With whatever an unfinished creation of it has left. */
export async function removeQueue(channel: Channel, queue: string): Promise<void> {
  await channel.deleteQueue(queue);
  await channel.deleteQueue(scratchQueue(queue));
  await channel.deleteExchange(unfinishedMark(queue));
}
