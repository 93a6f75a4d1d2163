import type { OutboxStore } from '@commitbus/core';
import type { Keyspace } from './Keyspace';
import { toRows } from './replies';

export function redisOutbox(keyspace: Keyspace): OutboxStore {
  return {
    async read(query) {
      const rows = toRows(await keyspace.call('readOutbox', { ...query, skipLanes: query.skipLanes.map(String) }));
      return rows.map(({ seq, envelope, ageMs }) => ({ seq, envelope, ageMs }));
    },

    async delete(seqs) {
      await keyspace.call('deleteOutbox', { seqs: seqs.map(String) });
    },

    async fail(seqs, error, dead) {
      await keyspace.call('failOutbox', { seqs: seqs.map(String), error, dead });
    },
  };
}
