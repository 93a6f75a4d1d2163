/** A broker's own Node client, used as its documentation suggests, with durable and confirmed sends. */
export interface RawBroker {
  /** Resolves once the broker has confirmed. */
  publish(id: string, body: Buffer): Promise<void>;
  /** Acks each message once its handler has resolved. */
  consume(concurrency: number, handler: (id: string, body: Buffer) => Promise<void>): Promise<void>;
}

/** Creates the queue or topic if it is absent. */
export type OpenRawBroker = (url: string, name: string) => Promise<RawBroker>;
