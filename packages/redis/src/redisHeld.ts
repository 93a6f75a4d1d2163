import type { HeldStore } from '@commitbus/core';
import type { Keyspace } from './Keyspace';
import { toRows } from './replies';

export function redisHeld(keyspace: Keyspace): HeldStore {
  return {
    release: async (shards, limit) => Number(await keyspace.call('release', { shards, limit })),

    async expect(receipts) {
      await keyspace.call('expect', (payload) => ({
        receipts: receipts.map(({ envelope, group, withinMs }) => ({ ...payload.envelope(envelope), group, withinMs })),
      }));
    },

    async claim(query) {
      return toRows(await keyspace.call('claimHeld', query)).map(({ envelope, group, attempts }) => ({
        ref: { kind: query.kind, topic: envelope.topic, id: envelope.id, group },
        envelope,
        attempts,
      }));
    },

    async reschedule(refs, change) {
      await keyspace.call('reschedule', { refs, ...change });
    },
  };
}
