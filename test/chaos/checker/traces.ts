import type { History, Leftover, LogLine, Posting, Transfer } from './History';

/** All that is known of one message. */
export interface Trace {
  id: string;
  /** As it was debited. Absent if it never committed. */
  transfer?: Transfer;
  debit?: Posting;
  refunds: Posting[];
  credits: Posting[];
  lines: LogLine[];
  leftovers: Leftover[];
}

export function tracesOf({ books, log, leftovers }: History): Map<string, Trace> {
  const traces = new Map<string, Trace>();
  const traceOf = (id: string): Trace => {
    const trace = traces.get(id) ?? { id, refunds: [], credits: [], lines: [], leftovers: [] };
    traces.set(id, trace);
    return trace;
  };
  for (const posting of Object.values(books).flatMap(({ journal }) => journal)) {
    for (const transfer of posting.transfers) {
      const trace = traceOf(transfer.id);
      if (posting.kind === 'debit') Object.assign(trace, { transfer, debit: posting });
      else trace[posting.kind === 'refund' ? 'refunds' : 'credits'].push(posting);
    }
  }
  for (const line of log) {
    for (const id of line.ids) traceOf(id).lines.push(line);
  }
  for (const leftover of leftovers) traceOf(leftover.id).leftovers.push(leftover);
  return traces;
}

/** What the clients still complained of after the last fault, the latest first. Each text is given once. */
export function lastingErrors({ log, faults }: History): string[] {
  const lastFaultEnd = Math.max(0, ...faults.map(({ to }) => to));
  const errors = log.filter(({ event, at }) => event === 'error' && at > lastFaultEnd).sort((a, b) => a.at - b.at);
  const latest = [...new Map(errors.map((line) => [line.note, line])).values()].sort((a, b) => b.at - a.at);
  return latest.map(({ at, by, note }) => `${new Date(at).toJSON()} ${by}: ${note}`);
}

/** The message's life, among the faults of that time. */
export function tell(trace: Trace, { faults }: History): string[] {
  const postings = [...(trace.debit ? [trace.debit] : []), ...trace.refunds, ...trace.credits];
  const events = [
    ...postings.map(({ at, kind, by }) => ({ at, text: `${kind} written by ${by}` })),
    ...trace.lines.map(({ at, event, by, note = '' }) => ({ at, text: `${by}: ${event} ${note}` })),
  ];
  const [first, last] = [Math.min(...events.map(({ at }) => at)), Math.max(...events.map(({ at }) => at))];
  const meanwhile = faults
    .filter(({ from, to }) => to > first - 2000 && from < last + 2000)
    .map(({ kind, target, from, to }) => ({ at: from, text: `FAULT ${kind} of ${target}, for ${to - from} ms` }));
  return [
    trace.transfer ? JSON.stringify(trace.transfer) : 'never committed',
    ...[...events, ...meanwhile].sort((a, b) => a.at - b.at).map(({ at, text }) => `${new Date(at).toJSON()} ${text}`),
    ...trace.leftovers.map(({ stage, dead, error = '' }) => `left ${dead ? 'dead' : 'waiting'} in ${stage} ${error}`),
  ];
}
