import { createRequire } from 'node:module';
import type { Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { type OpenRawBroker, type RawMessage, WINDOW } from './RawBroker';

type Frame = Readable & { headers: Record<string, string> };
type Receipt = { onReceipt(): void; onError(error: Error): void };

interface Sender {
  send(headers: object, options?: Receipt): Writable;
}

interface Client extends Sender {
  begin(): Sender & { commit(options: Receipt): void };
  subscribe(headers: object, listener: (error: Error | null, frame: Frame) => void): void;
  ack(frame: Frame): void;
  getTransportSocket(): Socket;
  setMaxListeners(count: number): void;
}

const connect: (options: object) => Promise<Client> = promisify(createRequire(import.meta.url)('stompit').connect);

export const activemq: OpenRawBroker = async (url, name) => {
  const { hostname: host, port } = new URL(url);
  const client = await connect({ host, port: Number(port) });
  client.getTransportSocket().setNoDelay(true);
  client.setMaxListeners(0);
  const destination = `/queue/${name}`;
  const write = (sender: Sender, { id, body }: RawMessage, receipt?: Receipt): unknown =>
    sender.send({ destination, persistent: 'true', 'content-length': body.length, order: id }, receipt).end(body);
  return {
    publish: (message) => new Promise<void>((onReceipt, onError) => write(client, message, { onReceipt, onError })),
    publishMany: (messages) =>
      new Promise<void>((onReceipt, onError) => {
        const transaction = client.begin();
        for (const message of messages) write(transaction, message);
        transaction.commit({ onReceipt, onError });
      }),
    consume: async (handler) =>
      client.subscribe(
        { destination, ack: 'client-individual', 'activemq.prefetchSize': WINDOW },
        async (error, frame) => {
          if (error) throw error;
          await handler({ id: String(frame.headers.order), body: await buffer(frame) });
          client.ack(frame);
        },
      ),
  };
};
