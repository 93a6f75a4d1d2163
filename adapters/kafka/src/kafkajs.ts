// The only file that runs kafkajs. It takes the library's sockets, SASL and request codecs, which is why the version is
// pinned. Its producer and consumer retry unasked, hide each partition's result, and drop all work at a rebalance.
/// <reference path="./untyped.d.ts" />
import type { Socket } from 'node:net';
import kafkajs from 'kafkajs';
import Connection from 'kafkajs/src/network/connection.js';
import defaultSocketFactory from 'kafkajs/src/network/socketFactory.js';
import murmur2 from 'kafkajs/src/producer/partitioners/default/murmur2.js';
import protocolErrors from 'kafkajs/src/protocol/error.js';
import apiKeys from 'kafkajs/src/protocol/requests/apiKeys.js';
import definitions from 'kafkajs/src/protocol/requests/index.js';
import { DECOMPRESSORS } from './codecs';
import type { Responses } from './protocol';
import type { Address, Settings } from './resolveSettings';

/** These come back with an error code for each topic or partition. The others reject with the first. */
const ITEMISED = new Set<keyof Responses>(['Metadata', 'CreateTopics', 'Produce', 'Fetch']);

const ignore = (): void => {};
const SILENT = { debug: ignore, info: ignore, warn: ignore, error: ignore, namespace: (): object => SILENT };

export const { MemberMetadata, MemberAssignment } = kafkajs.AssignerProtocol;

/** Has the code as `code`. */
export function protocolError(code: number): Error {
  return protocolErrors.createErrorFromCode(code);
}

/** As the Java client chooses it. */
export function partitionOf(key: Buffer, partitions: number): number {
  return (murmur2(key) & 0x7fffffff) % partitions;
}

/** The table is global: a codec that the program has registered stays. */
function addMissingCodecs(): void {
  const codecs = kafkajs.CompressionCodecs as unknown as Record<number, () => unknown>;
  for (const [type, decompress] of DECOMPRESSORS) {
    try {
      codecs[type]?.();
    } catch (missing) {
      codecs[type] = () => ({ decompress, compress: () => Promise.reject(missing) });
    }
  }
}

/** One socket to one broker, which answers its requests one after another. It never reconnects. */
export class Channel {
  readonly address: Address;
  /** Why it is closed. */
  error: Error | undefined;
  readonly #opened: Promise<void>;
  readonly #connection: InstanceType<typeof Connection>;
  readonly #requestTimeout: number;
  readonly #onClose: (error: Error) => void;
  readonly #waiting = new Set<(error: Error) => void>();
  #socket: Socket | undefined;
  #versions: Record<number, { maxVersion: number }> = { [apiKeys.ApiVersions]: { maxVersion: 2 } };
  #heardAt = 0;

  constructor(address: Address, { client, tls }: Settings, onClose: (error: Error) => void) {
    this.address = address;
    this.#requestTimeout = client.requestTimeout;
    this.#onClose = onClose;
    this.#connection = new Connection({
      ...client,
      ...address,
      ssl: tls,
      // kafkajs writes into it.
      sasl: client.sasl && { ...client.sasl },
      logger: SILENT,
      // Its check polls ten times a second.
      enforceRequestTimeout: false,
      socketFactory: (options: never) => this.#adopt((client.socketFactory ?? defaultSocketFactory())(options)),
    });
    this.#mend();
    this.#opened = this.#watch(this.#open(), client.connectionTimeout);
    this.#opened.catch((error) => this.close(error));
  }

  /** `holdMs` is how long the broker may rightly keep the answer back. */
  async request<Api extends keyof Responses>(api: Api, params: object, holdMs = 0): Promise<Responses[Api]> {
    await this.#opened;
    return this.#watch(this.#send(api, params), this.#requestTimeout + holdMs);
  }

  close(error = new Error('the connection was closed')): void {
    if (this.error) return;
    this.error = error;
    for (const reject of this.#waiting) reject(error);
    // The error makes kafkajs clear its timers.
    this.#socket?.destroy(error);
    this.#connection.requestQueue.destroy();
    this.#onClose(error);
  }

  async #open(): Promise<void> {
    addMissingCodecs();
    await this.#connection.connect();
    const { apiVersions } = await this.#send('ApiVersions', {});
    this.#versions = Object.fromEntries(apiVersions.map((version) => [version.apiKey, version]));
    this.#connection.setVersions(this.#versions);
    this.#connection.setSupportAuthenticationProtocol(true);
    await this.#connection.authenticate();
  }

  async #send<Api extends keyof Responses>(api: Api, params: object): Promise<Responses[Api]> {
    if (this.error) throw this.error;
    const { request, response } = definitions.lookup(this.#versions)(apiKeys[api], definitions.requests[api])(params);
    const parse = ITEMISED.has(api) ? (data: unknown): unknown => data : response.parse;
    return this.#connection.send({ request, response: { decode: response.decode, parse } });
  }

  /** Closes the channel if the broker stays silent for this long while `work` is pending. */
  #watch<T>(work: Promise<T>, silenceMs: number): Promise<T> {
    return new Promise((resolve, reject) => {
      const check = (): void => {
        if (!this.#waiting.has(fail)) return;
        const leftMs = this.#heardAt + silenceMs - performance.now();
        if (leftMs > 0) timer = arm(leftMs);
        else this.close(new Error(`no answer in ${silenceMs} ms`));
      };
      // After a stall of the event loop, the answer may be waiting unread.
      const arm = (ms: number): NodeJS.Timeout => setTimeout(() => setImmediate(check), ms);
      const end = (): void => {
        clearTimeout(timer);
        this.#waiting.delete(fail);
      };
      const fail = (error: Error): void => {
        end();
        reject(error);
      };
      let timer = arm(silenceMs);
      this.#waiting.add(fail);
      work.then((result) => {
        end();
        resolve(result);
      }, fail);
    });
  }

  #adopt(socket: Socket): Socket {
    this.#socket = socket;
    const ended = (): void => this.close(new Error('the broker closed the connection'));
    socket.setNoDelay(true);
    return socket
      .on('error', (error) => this.close(error))
      .on('end', ended)
      .on('close', ended);
  }

  #mend(): void {
    const connection = this.#connection;
    const { requestQueue: queue, processData } = connection;
    const { scheduleCheckPendingRequests } = queue;
    // With nothing pending, this would run a 1 ms timer for ever.
    queue.scheduleCheckPendingRequests = (): void => {
      if (queue.pending.length > 0) scheduleCheckPendingRequests.call(queue);
    };
    connection.processData = (bytes: Buffer): void => {
      this.#heardAt = performance.now();
      try {
        processData.call(connection, bytes);
      } catch {
        this.close(new Error('the peer does not speak the Kafka protocol'));
      }
    };
  }
}
