import { CommitbusError } from '@commitbus/core';
import { exists, hasFlag, list } from '@ioredis/commands';
import { type ChainableCommander, Command } from 'ioredis';
import type { Argument } from './Payload';

/** Lua passes no more than about 8,000 values in one call. */
const MAX_ARGUMENTS = 7900;
const WITHOUT_WRITE_FLAG = ['publish', 'spublish', 'xgroup'];
/** These would take away the bus's own keys, or leave the server, in mid-commit. */
const TOO_WIDE = ['flushall', 'flushdb', 'swapdb', 'migrate'];

/** A command that ioredis does not know may be a module's, and is the server's to judge. */
function isAllowed(name: string): boolean {
  if (!exists(name) || WITHOUT_WRITE_FLAG.includes(name)) return true;
  return hasFlag(name, 'write') && !hasFlag(name, 'noscript') && !TOO_WIDE.includes(name);
}

/** What user code holds. Like a pipeline, it has a method for each command. */
class Chain {
  readonly #collector: CommandCollector;

  constructor(collector: CommandCollector) {
    this.#collector = collector;
  }

  get length(): number {
    return this.#collector.commands.length;
  }

  call(name: string, ...args: unknown[]): this {
    this.#collector.add(String(name).toLowerCase(), args);
    return this;
  }

  callBuffer(name: string, ...args: unknown[]): this {
    return this.call(name, ...args);
  }

  static {
    for (const name of list) {
      const method = function (this: Chain, ...args: unknown[]): Chain {
        return this.call(name, ...args);
      };
      Object.assign(Chain.prototype, { [name]: method, [`${name}Buffer`]: method });
    }
  }
}

/** Gathers the commands given to `tx.db`, and refuses at once those that a commit could not apply. */
export class CommandCollector {
  readonly db = new Chain(this) as unknown as ChainableCommander;
  readonly commands: Argument[][] = [];
  readonly #keyPrefix: string | undefined;
  #ended = false;

  constructor(keyPrefix: string | undefined) {
    this.#keyPrefix = keyPrefix;
  }

  add(name: string, args: unknown[]): void {
    if (this.#ended) {
      throw new CommitbusError('TRANSACTION_ENDED', `tx.db.${name}() was called after its transaction had ended`);
    }
    if (!isAllowed(name) || typeof args.at(-1) === 'function') {
      const rule = 'tx.db collects writes, which the commit applies with no replies or callbacks';
      throw new CommitbusError('UNSUPPORTED', `tx.db.${name}() is refused: ${rule}. Read with your own client`);
    }
    const values = new Command(name, args as Argument[], { keyPrefix: this.#keyPrefix }).args as Argument[];
    if (values.length > MAX_ARGUMENTS) {
      const message = `tx.db.${name}() got ${values.length} arguments, and a script can pass ${MAX_ARGUMENTS}`;
      throw new CommitbusError('INVALID_DATA', `${message}. Split it into several commands`);
    }
    // The caller may reuse a buffer before the commit.
    this.commands.push([name, ...values.map((value) => (typeof value === 'string' ? value : Buffer.from(value)))]);
  }

  end(): void {
    this.#ended = true;
  }
}
