import { VIOLATIONS } from './checker/check';
import type { Result } from './Result';

function sum(results: Result[], read: (result: Result) => number): string {
  return results.reduce((total, result) => total + read(result), 0).toLocaleString('en');
}

function row(title: string, results: Result[]): string[] {
  const longest = (ms: 'resumeMs' | 'catchUpMs' | 'drainMs'): string =>
    `${(Math.max(...results.map((result) => result[ms])) / 1000).toFixed(1)} s`;
  return [
    title,
    sum(results, ({ messages }) => messages),
    sum(results, ({ faults }) => faults),
    String(Math.min(...results.flatMap(({ faultsByKind }) => Object.values(faultsByKind)))),
    ...VIOLATIONS.map((violation) => sum(results, (result) => result[violation])),
    sum(results, ({ crashes }) => crashes.length),
    longest('resumeMs'),
    longest('catchUpMs'),
    longest('drainMs'),
  ];
}

function titleOf({ options: { broker, store, control, sabotage } }: Result): string {
  return `${control ? 'control: ' : ''}${broker} + ${store}${sabotage ? `, without ${sabotage}` : ''}`;
}

/** In Markdown. The total leaves out the runs that are meant to fail. */
export function table(results: Result[]): string {
  const sound = results.filter(({ options }) => !options.control && !options.sabotage);
  const unsound = results.filter((result) => !sound.includes(result));
  const head = [
    'run',
    'messages',
    'faults',
    'fewest of a kind',
    ...VIOLATIONS,
    'crashes',
    'resume',
    'catch up',
    'drain',
  ];
  return [
    head,
    head.map((_, column) => (column === 0 ? '---' : '--:')),
    ...sound.map((result) => row(titleOf(result), [result])),
    ...(sound.length > 1 ? [row('**total**', sound)] : []),
    ...unsound.map((result) => row(titleOf(result), [result])),
  ]
    .map((cells) => `| ${cells.join(' | ')} |`)
    .join('\n');
}

export function details({ messagesByTopic, faultsByKind, longestStall, offenders, crashes, logs }: Result): string {
  const list = (counts: object): string =>
    Object.entries(counts)
      .map((entry) => entry.join(' '))
      .join(', ');
  return [
    ...offenders.map(({ violation, subject, history }) => [`${violation}: ${subject}`, ...history].join('\n  ')),
    ...crashes,
    `Messages: ${list(messagesByTopic)}`,
    `Faults: ${list(faultsByKind)}`,
    ...(longestStall ? [`Longest stall: ${longestStall}`] : []),
    ...(logs ? [`Logs: ${logs}`] : []),
  ].join('\n');
}
