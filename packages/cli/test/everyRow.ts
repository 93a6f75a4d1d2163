import Database from 'better-sqlite3';

/** All that a SQLite file holds, as text. */
export function everyRow(file: string): string {
  const db = new Database(file);
  const tables = db.prepare("select name from sqlite_master where type = 'table'").pluck().all();
  const rows = tables.map((table) => [table, db.prepare(`select * from "${table}"`).all()]);
  db.close();
  return JSON.stringify(rows);
}
