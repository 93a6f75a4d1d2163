import type { BusStatus } from '@commitbus/core';
import { type Attributes, metrics as api, type BatchObservableCallback } from '@opentelemetry/api';
import { MESSAGES, placeAttributes, SCOPE } from './attributes';

/** Reports what the store holds, at each collection. One process for each bus name is enough. Gives a function to stop. */
export function observeBacklog(bus: { status(): Promise<BusStatus> }): () => void {
  const meter = api.getMeter(SCOPE);
  const stored = meter.createObservableGauge('commitbus.stored', MESSAGES);
  const age = meter.createObservableGauge('commitbus.backlog.age', { unit: 's' });
  const seen = new Map<string, Attributes>();
  const collect: BatchObservableCallback = async (result) => {
    const { breakdown, backlogAgeMs } = await bus.status();
    result.observe(age, backlogAgeMs / 1000);
    // A gauge that is not reported keeps its last value, so what has drained is reported as 0.
    for (const attributes of seen.values()) result.observe(stored, 0, attributes);
    for (const { stage, state, topic, group, count } of breakdown) {
      const attributes = { 'commitbus.stage': stage, 'commitbus.state': state, ...placeAttributes(topic, group) };
      seen.set(JSON.stringify(attributes), attributes);
      result.observe(stored, count, attributes);
    }
  };
  meter.addBatchObservableCallback(collect, [stored, age]);
  return () => meter.removeBatchObservableCallback(collect, [stored, age]);
}
