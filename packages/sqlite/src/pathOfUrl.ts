import { CommitbusError } from '@commitbus/core';

const FORMS = 'Use sqlite:./bus.db, sqlite:/var/lib/bus.db or sqlite::memory:';

/** After `sqlite://` the path is percent-decoded, as in any URL. After a bare `sqlite:` it is taken as typed. */
export function pathOfUrl(url: string): string {
  const [, slashes, path] = /^sqlite:(\/\/)?(.+)$/is.exec(url.trim()) ?? [];
  if (!path || /^\/+$/.test(path)) throw new CommitbusError('INVALID_URL', `The SQLite URL names no file. ${FORMS}`);
  if (path.includes('?')) throw new CommitbusError('INVALID_URL', `A SQLite URL takes no parameters. ${FORMS}`);
  if (/^\/?:?memory:?$/.test(path)) {
    if (path.endsWith(':memory:')) return ':memory:';
    throw new CommitbusError('INVALID_URL', `An in-memory database is spelt with three colons. ${FORMS}`);
  }
  if (!slashes) return path;
  if (/^[^/]*@/.test(path)) throw new CommitbusError('INVALID_URL', `A SQLite URL has no user or host. ${FORMS}`);
  try {
    return decodeURIComponent(path);
  } catch {
    throw new CommitbusError('INVALID_URL', 'In a path after sqlite:// write % as %25');
  }
}
