import type { Terminal } from './Terminal';

export interface Command {
  /** One line for the list of commands. */
  summary: string;
  /** Gives the exit code. */
  run(args: string[], terminal: Terminal): Promise<number>;
}

export const EXIT = {
  ok: 0,
  /** The command did its job, and the answer is no. */
  no: 1,
  /** The command could not do its job. */
  trouble: 2,
  interrupted: 130,
} as const;

/** The command line is wrong. The message never quotes an argument, which may hold a password. */
export class UsageError extends Error {}
