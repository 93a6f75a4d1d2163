import type { BlockedKey, RecordFilter } from '@commitbus/core';
import { formatAge, formatCount, placeOf } from '../src/operator/words';
import type { Sample } from '../src/protocol';
import { badge } from './badge';
import { Chart, trend } from './chart';
import { button, byId, cells, element, shape } from './dom';
import { History, type Series } from './History';
import { type LiveRow, liveRows } from './liveRows';
import { browse, DEAD_LETTERS } from './messages';

const TILES = [
  { total: 'backlog', label: 'Outbox', filter: { stage: 'outbox', state: 'waiting' } },
  { total: 'parked', label: 'Parked', filter: { stage: 'inbox', state: 'waiting' } },
  { total: 'dead', ...DEAD_LETTERS },
  { total: 'delayed', label: 'Delayed', filter: { stage: 'delayed', state: 'waiting' } },
  { total: 'inDoubt', label: 'In doubt', filter: { stage: 'prepared', state: 'waiting' } },
  { total: 'awaitingReceipt', label: 'Awaiting receipt', filter: { stage: 'receipt', state: 'waiting' } },
] satisfies { total: keyof Sample; label: string; filter: RecordFilter }[];

const history = new History();
const chart = new Chart();

const tiles = TILES.map(({ total, label, filter }) => {
  const [number, note] = [element('strong', '', '–'), element('span')];
  const tile = button('tile', label, () => browse({ label, filter }));
  tile.append(number, note);
  byId('tiles').append(tile);
  return (sample: Sample): void => {
    const { stage, state }: RecordFilter = filter;
    const own = sample.breakdown.filter((each) => each.state === state && each.stage === (stage ?? each.stage));
    const oldest = Math.max(...own.map(({ oldestAgeMs }) => oldestAgeMs));
    number.textContent = formatCount(sample[total]);
    number.className = total === 'dead' && sample.dead > 0 ? 'dead' : '';
    note.textContent = own.length > 0 ? `oldest ${formatAge(oldest)}` : 'none';
  };
});

function groupRow({ key, latest: first }: Series): LiveRow<Series> {
  const { topic, group, stage, state } = first;
  const label = [topic, group, placeOf(first)].filter(Boolean).join(' · ');
  const open = button('link', topic, () => browse({ label, filter: { topic, group, stage, state } }));
  const [count, age] = [element('td', 'number'), element('td', 'number')];
  const spark = shape('svg', { class: 'trend', 'aria-hidden': 'true' });
  const row = element('tr', '', ...cells(open, group, badge(first)), count, age, ...cells(spark));
  return {
    row,
    update(series) {
      const now = series.latest;
      row.title = now.error ?? '';
      count.textContent = formatCount(now.count);
      age.textContent = now.count > 0 ? formatAge(now.oldestAgeMs) : '';
      spark.dataset.series = String(chart.colours.get(key));
      spark.replaceChildren(trend(history, series));
    },
  };
}

function blockedRow({ key, topic, group }: BlockedKey): LiveRow<BlockedKey> {
  const filter: RecordFilter = { key, topic, group, stage: group ? 'inbox' : 'outbox' };
  const open = button('link', key, () => browse({ label: `Key ${key}`, filter }));
  const [cause, depth] = [element('td'), element('td', 'number')];
  return {
    row: element('tr', '', ...cells(open, topic, group), cause, depth),
    update(now) {
      cause.textContent = now.dead ? 'you: replay or discard its dead letter' : 'a retry';
      cause.className = now.dead ? 'dead' : '';
      depth.textContent = formatCount(now.depth);
    },
  };
}

const showGroups = liveRows(byId('breakdown'), ({ key }: Series) => key, groupRow);
const showBlocked = liveRows(byId('blocked-keys'), (each) => `${each.topic} ${each.group} ${each.key}`, blockedRow);

export function showSample(sample: Sample): void {
  byId('title').textContent = sample.title;
  for (const update of tiles) update(sample);
  history.add(Date.now(), sample.breakdown);
  chart.draw(history);
  showGroups(history.series);
  showBlocked(sample.blockedKeys);
  byId('idle').hidden = sample.breakdown.length > 0;
  byId('blocked').hidden = sample.blockedKeys.length === 0;
}
