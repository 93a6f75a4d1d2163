import { placeOf } from '../src/operator/words';
import { element } from './dom';

export function badge(record: Parameters<typeof placeOf>[0]): HTMLElement {
  return element('span', `badge ${record.state}`, placeOf(record));
}
