import type { Database, Statement } from 'better-sqlite3';

// A batch's text depends on its size, so there is no end of different texts.
const MAX_CACHED = 250;
const caches = new WeakMap<Database, Map<string, Statement>>();

export function prepared<Row = unknown>(db: Database, text: string): Statement<unknown[], Row> {
  let cache = caches.get(db);
  if (!cache) {
    cache = new Map();
    caches.set(db, cache);
  }
  let statement = cache.get(text);
  if (!statement) {
    if (cache.size >= MAX_CACHED) cache.clear();
    statement = db.prepare(text);
    cache.set(text, statement);
  }
  return statement as Statement<unknown[], Row>;
}
