import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';

/** The start time tells a process from a later one that was given the same pid. */
export interface ProcessId {
  pid: number;
  startTime: string;
}

interface ProcessStatus extends ProcessId {
  parent: number;
  exited: boolean;
}

export function processStatus(pid: number): ProcessStatus | undefined {
  let stat: string;
  try {
    stat = readFileSync(`/proc/${pid}/stat`, 'utf8');
  } catch {
    return undefined;
  }
  // See proc(5). The command name, in brackets, may hold spaces.
  const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ');
  // A zombie keeps its sockets and locks until its last thread has ended.
  const exited = fields[0] === 'Z' && Number(fields[17]) <= 1;
  return { pid, startTime: String(fields[19]), parent: Number(fields[1]), exited };
}

export function isAlive({ pid, startTime }: ProcessId): boolean {
  const status = processStatus(pid);
  return status?.startTime === startTime && !status.exited;
}

function signal({ pid }: ProcessId, name: NodeJS.Signals): void {
  try {
    process.kill(pid, name);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}

function childrenOf(parents: Map<number, ProcessId>): ProcessId[] {
  return readdirSync('/proc')
    .filter((entry) => /^\d+$/.test(entry))
    .flatMap((entry) => processStatus(Number(entry)) ?? [])
    .filter(({ parent }) => parents.has(parent));
}

/**
 * Kills processes with their descendants. A process group would miss the children of PostgreSQL and Erlang, which
 * leave it. All are frozen first, so that none forks, or sees another die and shuts down cleanly.
 */
export async function killTrees(roots: ProcessId[]): Promise<void> {
  const frozen = new Map<number, ProcessId>();
  let found = roots.filter(isAlive);
  while (found.length > 0) {
    for (const id of found) {
      signal(id, 'SIGSTOP');
      frozen.set(id.pid, id);
    }
    found = childrenOf(frozen).filter(({ pid }) => !frozen.has(pid));
  }
  const all = [...frozen.values()].reverse();
  for (const id of all) signal(id, 'SIGKILL');
  while (all.some(isAlive)) await sleep(5);
}
