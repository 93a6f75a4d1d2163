import type { Database } from './Database';
import * as drivers from './drivers';

export function openDatabase(url: string): Promise<Database> {
  return drivers[url.slice(0, url.indexOf(':')) as keyof typeof drivers](url);
}
