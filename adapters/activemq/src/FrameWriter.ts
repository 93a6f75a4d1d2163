import type { Writable } from 'node:stream';

export type OutgoingHeaders = Record<string, string | number | undefined>;

const ESCAPES: Record<string, string> = { '\\': '\\\\', '\n': '\\n', '\r': '\\r', ':': '\\c' };
const END = Buffer.of(0);

/** ActiveMQ unescapes the CONNECT frame too, though STOMP says not to. */
function escaped(text: string): string {
  return text.replace(/[\\\n\r:]/g, (character) => ESCAPES[character] as string);
}

/**
 * Writes all the frames of one tick at once. It is given to stompit as its `outgoingFrameStream`, since stompit's own
 * waits for the socket two or three times in each frame.
 */
export class FrameWriter {
  readonly #socket: Writable;
  #chunks: Uint8Array[] = [];

  constructor(socket: Writable) {
    this.#socket = socket;
  }

  write(command: string, headers: OutgoingHeaders, body?: Uint8Array): void {
    let head = `${command}\n`;
    for (const [name, value] of Object.entries(headers)) {
      if (value !== undefined) head += `${escaped(name)}:${escaped(String(value))}\n`;
    }
    if (this.#chunks.length === 0) process.nextTick(() => this.#flush());
    this.#chunks.push(Buffer.from(`${head}\n`));
    if (body) this.#chunks.push(body);
    this.#chunks.push(END);
  }

  #flush(): void {
    const chunks = this.#chunks;
    this.#chunks = [];
    if (this.#socket.writable) this.#socket.write(Buffer.concat(chunks));
  }

  // The rest is what stompit calls.

  frame(command: string, headers: OutgoingHeaders): { on(): void; end(): void } {
    return { on() {}, end: () => this.write(command, headers) };
  }

  heartbeat(): void {
    if (this.#socket.writable && this.#socket.writableLength === 0) this.#socket.write('\n');
  }

  setVersion(): void {}

  hasFinished(): boolean {
    return false;
  }
}
