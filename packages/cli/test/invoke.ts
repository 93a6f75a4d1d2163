import { EventEmitter } from 'node:events';
import { Readable, Writable } from 'node:stream';
import { main } from '@commitbus/cli';

interface Surroundings {
  env?: Record<string, string>;
  input?: string | Buffer;
  /** Standard input and output are a terminal. */
  tty?: boolean;
}

interface Outcome {
  code: number;
  stdout: string;
  stderr: string;
  bytes: Buffer;
}

/** Runs the command in this process. Await it for its outcome. */
export function invoke(
  args: string[],
  { env = {}, input = '', tty = false }: Surroundings = {},
): Promise<Outcome> & { stdout(): string; interrupt(): void } {
  const [out, err]: [Buffer[], Buffer[]] = [[], []];
  const into = (chunks: Buffer[]): Writable =>
    new Writable({
      write(chunk, _, done) {
        chunks.push(chunk);
        done();
      },
    });
  const text = (chunks: Buffer[]): string => Buffer.concat(chunks).toString();
  const host = Object.assign(new EventEmitter(), {
    env,
    stdin: Object.assign(Readable.from([Buffer.from(input)]), { isTTY: tty }),
    stdout: Object.assign(into(out), { isTTY: tty }),
    stderr: into(err),
  });
  return Object.assign(
    main(args, host).then((code) => ({ code, stdout: text(out), stderr: text(err), bytes: Buffer.concat(out) })),
    { stdout: () => text(out), interrupt: () => host.emit('SIGINT') },
  );
}
