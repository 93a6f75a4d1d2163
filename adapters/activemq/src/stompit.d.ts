/** The part of stompit that this package uses. It ships no types, and those of DefinitelyTyped leave out its hooks. */
declare module 'stompit' {
  import type { EventEmitter } from 'node:events';
  import type { Socket } from 'node:net';
  import type { Readable } from 'node:stream';

  export interface IncomingFrame extends Readable {
    headers: Record<string, string>;
  }

  export interface Client extends EventEmitter {
    /** Those of the CONNECTED frame. */
    headers: Record<string, string>;
    connect(headers: object, callback: (error: Error | null) => void): void;
    setCommandHandlers(handlers: Record<string, (frame: IncomingFrame) => void>): void;
    destroy(): void;
  }

  const stompit: { Client: new (socket: Socket, options: object) => Client };
  export default stompit;
}
