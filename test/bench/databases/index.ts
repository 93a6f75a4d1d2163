import type { Database } from './Database';
import { mysql, postgres, redis, sqlite } from './drivers';

const drivers = { mysql, postgres, redis, sqlite };

export function openDatabase(url: string): Promise<Database> {
  return drivers[url.slice(0, url.indexOf(':')) as keyof typeof drivers](url);
}
