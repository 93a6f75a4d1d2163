import { parseArgs } from 'node:util';
import { suggest } from '@commitbus/core';
import { UsageError } from './Command';

type Flags = Record<string, { type: 'string' | 'boolean' }>;

type Values<F extends Flags> = { [Name in keyof F]?: F[Name]['type'] extends 'string' ? string : boolean };

export function readArguments<F extends Flags>(args: string[], flags: F): { values: Values<F>; positionals: string[] } {
  // Strict parsing would quote a mistyped argument whole, password and all.
  const { values, positionals, tokens } = parseArgs({ args, options: flags, strict: false, tokens: true });
  for (const token of tokens) {
    if (token.kind !== 'option') continue;
    if (!Object.hasOwn(flags, token.name)) {
      const name = /^[\w-]*/.exec(token.rawName)?.[0] ?? '';
      const known = Object.keys(flags).map((flag) => `--${flag}`);
      throw new UsageError(`Unknown option ${name}. ${suggest(name, known)}`);
    }
    const takesValue = flags[token.name]?.type === 'string';
    if (takesValue && (!token.value || token.value.startsWith('--'))) {
      throw new UsageError(`${token.rawName} needs a value`);
    }
    if (!takesValue && token.value !== undefined) throw new UsageError(`${token.rawName} takes no value`);
  }
  return { values: values as Values<F>, positionals };
}
