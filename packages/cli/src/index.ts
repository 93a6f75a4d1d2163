import { CommitbusError, describeError, suggest } from '@commitbus/core';
import { type Command, UsageError } from './Command';
import { conformance } from './commands/conformance';

const COMMANDS = new Map<string, Command>([['conformance', conformance]]);

/** The command could not do its job, as opposed to 1: it did, and the answer is no. */
const EXIT_TROUBLE = 2;

function overview(): string {
  const lines = [...COMMANDS].map(([name, { summary }]) => `  ${name.padEnd(14)}${summary}`);
  return ['Usage: commitbus <command> [--help]', '', ...lines].join('\n');
}

/** Gives the exit code. */
export async function main([name = '', ...args]: string[]): Promise<number> {
  const command = COMMANDS.get(name);
  const help = command?.help ?? overview();
  if (name === 'help' || [name, ...args].some((arg) => arg === '--help' || arg === '-h')) {
    console.log(help);
    return 0;
  }
  try {
    if (command) return await command.run(args);
    throw new UsageError(name ? `Unknown command. ${suggest(name, [...COMMANDS.keys()])}` : 'Name a command');
  } catch (error) {
    console.error(`commitbus: ${error instanceof CommitbusError ? `${error.code}: ` : ''}${describeError(error)}`);
    if (error instanceof UsageError) console.error(`\n${help}`);
    return EXIT_TROUBLE;
  }
}
