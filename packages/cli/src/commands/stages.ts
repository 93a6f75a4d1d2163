import { commandGroup } from '../defineCommand';
import { changeCommand } from './change';
import { listCommand } from './list';
import { showDeadLetter } from './show';

export const dead = commandGroup('commitbus dead', 'Dead letters', {
  list: listCommand('dead', 'dead letters', { state: 'dead' }),
  show: showDeadLetter,
  replay: changeCommand('replay', {
    summary: 'Try dead letters again, in place, from the first attempt',
    verb: 'Replay',
    done: 'Replayed',
    noun: 'dead letter',
  }),
  discard: changeCommand('discard', {
    summary: 'Give up on dead letters for good, which unblocks their keys',
    verb: 'Discard',
    done: 'Discarded',
    noun: 'dead letter',
  }),
});

export const parked = commandGroup('commitbus parked', 'Messages that wait for a retry', {
  list: listCommand('parked', 'parked messages', { stage: 'inbox', state: 'waiting' }),
  retry: changeCommand('retry', {
    summary: 'Skip the rest of the backoff; a message behind another of its key keeps its place',
    verb: 'Retry',
    done: 'Retrying',
    noun: 'parked message',
  }),
});

export const delayed = commandGroup('commitbus delayed', 'Delayed messages', {
  list: listCommand('delayed', 'delayed messages', { stage: 'delayed' }),
  cancel: changeCommand('cancel', {
    summary: 'Delete delayed messages before they fall due',
    verb: 'Cancel',
    done: 'Cancelled',
    noun: 'delayed message',
  }),
  release: changeCommand('release', {
    summary: 'Make delayed messages due now',
    verb: 'Release',
    done: 'Released',
    noun: 'delayed message',
  }),
});

export const half = commandGroup('commitbus half', 'Half messages in doubt', {
  list: listCommand('half', 'half messages', { stage: 'prepared' }),
  commit: changeCommand('commit', {
    summary: 'Publish half messages whose local work you know to have committed',
    verb: 'Commit',
    done: 'Committed',
    noun: 'half message',
  }),
  rollback: changeCommand('rollback', {
    summary: 'Delete half messages whose local work can never commit',
    verb: 'Roll back',
    done: 'Rolled back',
    noun: 'half message',
  }),
});

export const outbox = commandGroup('commitbus outbox', 'Messages that the broker has not confirmed', {
  list: listCommand('outbox', 'outbox messages', { stage: 'outbox' }),
});
