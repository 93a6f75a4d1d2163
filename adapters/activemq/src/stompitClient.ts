/// <reference path="./stompit.d.ts" />
import type { Socket } from 'node:net';
import { Readable, Transform } from 'node:stream';
import stompit, { type Client, type IncomingFrame } from 'stompit';
import type { FrameWriter } from './FrameWriter';
import type { Settings } from './resolveSettings';

export type { Client };

export interface Frame {
  headers: Record<string, string>;
  body: Buffer;
}

/** A header of this name makes stompit's parser throw where nothing can catch it, so it is parsed under another. */
const FATAL_NAME = 'hasOwnProperty';
const STAND_IN = `\uD800${FATAL_NAME}`;

/** stompit decodes each chunk by itself, which garbles a character that is split between two. */
function wholeLines(): Transform {
  let held: Buffer[] = [];
  return new Transform({
    transform(chunk: Buffer, _encoding, done) {
      const end = Math.max(chunk.lastIndexOf('\n'), chunk.lastIndexOf(0)) + 1;
      if (end > 0) {
        this.push(Buffer.concat([...held, chunk.subarray(0, end)]));
        held = [];
      }
      held.push(chunk.subarray(end));
      done();
    },
  });
}

export function stompitClient(socket: Socket, writer: FrameWriter, options: Settings['client']): Client {
  let parser: { _decode(text: string): string };
  socket.pipe = (destination) => {
    parser = destination as unknown as typeof parser;
    const lines = wholeLines();
    Readable.prototype.pipe.call(socket, lines);
    return lines.pipe(destination);
  };
  return new stompit.Client(socket, { ...options, outgoingFrameStream: writer }).once('connect', () => {
    const decode = parser._decode;
    parser._decode = (text) => (text === FATAL_NAME ? STAND_IN : decode(text));
  });
}

/** Makes a handler of stompit's streamed frames from one of whole frames. */
export function whole(handle: (frame: Frame) => void): (frame: IncomingFrame) => void {
  return (frame) => {
    const { headers } = frame;
    for (const name in headers) if (headers[name] === STAND_IN) headers[name] = FATAL_NAME;
    if (STAND_IN in headers) {
      Object.assign(headers, { [FATAL_NAME]: headers[STAND_IN] });
      delete headers[STAND_IN];
    }
    const chunks: Buffer[] = [];
    frame.on('data', (chunk: Buffer) => chunks.push(chunk));
    frame.on('end', () => handle({ headers, body: Buffer.concat(chunks) }));
  };
}
