export interface RawMessage {
  id: string;
  body: Buffer;
}

/** A broker's own Node client, used as its documentation suggests, with durable and confirmed sends. */
export interface RawBroker {
  /** Resolves once the broker has confirmed. */
  publish(message: RawMessage): Promise<unknown>;
  /** The client's fastest way to have many messages confirmed. */
  publishMany(messages: RawMessage[]): Promise<unknown>;
  /** Acks each message once its handler has resolved. */
  consume(handler: (message: RawMessage) => Promise<unknown>): Promise<unknown>;
}

/** Creates the queue or topic if it is absent. */
export type OpenRawBroker = (url: string, name: string) => Promise<RawBroker>;

/** What commitbus lets a broker hand over by default. */
export const WINDOW = 128;
