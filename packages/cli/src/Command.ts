export interface Command {
  /** One line for the list of commands. */
  summary: string;
  help: string;
  /** Gives the exit code. */
  run(args: string[]): Promise<number>;
}

/** The command line is wrong. The message never quotes an argument, which may hold a password. */
export class UsageError extends Error {}
