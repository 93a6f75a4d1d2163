import { createHmac, randomUUID } from 'node:crypto';
import { isIP } from 'node:net';
import { hostname } from 'node:os';
import type { SecureContext } from 'node:tls';
import { CommitbusError } from '@commitbus/core';
import {
  ChannelCredentials,
  Client,
  type ClientDuplexStream,
  connectivityState,
  Metadata,
  type MethodDefinition,
  type ServiceError,
  status,
} from '@grpc/grpc-js';
import { ensureOk, unavailable } from './errors';
import { calls, methods, model } from './protocol';
import { type Host, hostText, type Settings } from './resolveSettings';

const CLIENT_VERSION = '1.0.8';
const PING_INTERVAL_MS = 3000;
const PING_TIMEOUT_MS = 9000;

interface CallOptions {
  /** The session that makes the call. */
  clientId?: string;
  timeoutMs?: number;
}

export function newClientId(): string {
  return `${encodeURIComponent(hostname())}@${process.pid}@${randomUUID()}`;
}

/** `tls` must have come from `loadTls`. */
function channelCredentials({ tls }: Settings): ChannelCredentials {
  if (!tls) return ChannelCredentials.createInsecure();
  const { secureContext, rejectUnauthorized } = tls;
  return ChannelCredentials.createFromSecureContext(secureContext as SecureContext, { rejectUnauthorized });
}

/** One gRPC connection to one proxy. Every call goes through it, whatever addresses a route names. */
export class ProxyChannel {
  readonly settings: Settings;
  readonly #at: Host;
  readonly #client: Client;
  readonly #clientId = newClientId();
  readonly #running = new Set<{ cancel(): void }>();
  #pingTimer: NodeJS.Timeout | undefined;
  #closed = false;

  constructor(at: Host, settings: Settings) {
    const servername = settings.tls?.servername;
    this.settings = settings;
    this.#at = at;
    this.#client = new Client(`dns:${hostText(at)}`, channelCredentials(settings), {
      'grpc.max_receive_message_length': -1,
      'grpc.enable_http_proxy': 0,
      'grpc.service_config_disable_resolution': 1,
      ...(servername && { 'grpc.ssl_target_name_override': servername }),
      ...settings.channelOptions,
      // A shared connection would outlive a loss, and core decides what is sent again.
      'grpc.use_local_subchannel_pool': 1,
      'grpc.enable_retries': 0,
    });
  }

  resource(name: string): model.Resource {
    return new model.Resource().setName(name).setResourceNamespace(this.settings.namespace);
  }

  endpoints(): model.Endpoints {
    const { host, port } = this.#at;
    const { IPV4, IPV6, DOMAIN_NAME } = model.AddressScheme;
    const scheme = { 4: IPV4, 6: IPV6 }[isIP(host)] ?? DOMAIN_NAME;
    return new model.Endpoints().setScheme(scheme).setAddressesList([new model.Address().setHost(host).setPort(port)]);
  }

  call<Request, Response>(
    { path, requestSerialize, responseDeserialize }: MethodDefinition<Request, Response>,
    request: Request,
    { clientId, timeoutMs = this.settings.requestTimeoutMs }: CallOptions = {},
  ): Promise<Response> {
    return new Promise((resolve, reject) => {
      const call = this.#client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        this.#metadata(clientId),
        { deadline: Date.now() + timeoutMs },
        (error, response) => {
          this.#running.delete(call);
          if (error) reject(this.failure(error));
          else resolve(response as Response);
        },
      );
      this.#running.add(call);
    });
  }

  receive(
    request: calls.ReceiveMessageRequest,
    { clientId, timeoutMs }: Required<CallOptions>,
  ): Promise<calls.ReceiveMessageResponse[]> {
    const { path, requestSerialize, responseDeserialize } = methods.receiveMessage;
    return new Promise((resolve, reject) => {
      const responses: calls.ReceiveMessageResponse[] = [];
      const call = this.#client.makeServerStreamRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        this.#metadata(clientId),
        { deadline: Date.now() + timeoutMs },
      );
      this.#running.add(call);
      call.on('status', () => this.#running.delete(call));
      call.on('data', (response) => responses.push(response));
      call.on('error', (error: ServiceError) => reject(this.failure(error)));
      call.on('end', () => resolve(responses));
    });
  }

  /** The caller must listen for errors for as long as the stream exists. */
  telemetry(clientId: string): ClientDuplexStream<calls.TelemetryCommand, calls.TelemetryCommand> {
    const { path, requestSerialize, responseDeserialize } = methods.telemetry;
    const stream = this.#client.makeBidiStreamRequest(
      path,
      requestSerialize,
      responseDeserialize,
      this.#metadata(clientId),
    );
    this.#running.add(stream);
    return stream.on('status', () => this.#running.delete(stream));
  }

  /** Any answer but a refusal of the credentials will do: the proxy does not know a client that only sends. */
  async ping(timeoutMs: number): Promise<void> {
    const request = new calls.HeartbeatRequest().setClientType(model.ClientType.PRODUCER);
    const answer = (await this.call(methods.heartbeat, request, { timeoutMs })).getStatus();
    if (answer?.getCode() === model.Code.UNAUTHORIZED) ensureOk(answer, `Cannot sign in at ${hostText(this.#at)}`);
  }

  /** Calls back if the connection closes or goes silent. */
  watch(lost: (error: unknown) => void): void {
    const report = (error: unknown): void => {
      if (!this.#closed) lost(error);
    };
    const pingSoon = (): void => {
      if (this.#closed) return;
      this.#pingTimer = setTimeout(() => this.ping(PING_TIMEOUT_MS).then(pingSoon, report), PING_INTERVAL_MS);
    };
    pingSoon();
    this.#client
      .getChannel()
      .watchConnectivityState(connectivityState.READY, Number.POSITIVE_INFINITY, () =>
        report(unavailable(`The connection to the RocketMQ proxy at ${hostText(this.#at)} closed`)),
      );
  }

  failure(error: ServiceError): CommitbusError {
    const denied = error.code === status.UNAUTHENTICATED || error.code === status.PERMISSION_DENIED;
    const message = `The call to the RocketMQ proxy at ${hostText(this.#at)} failed: ${error.message}`;
    return new CommitbusError(denied ? 'AUTH_FAILED' : 'BROKER_UNAVAILABLE', message);
  }

  close(): void {
    this.#closed = true;
    clearTimeout(this.#pingTimer);
    for (const call of this.#running) call.cancel();
    this.#client.close();
  }

  #metadata(clientId = this.#clientId): Metadata {
    if (this.#closed) throw unavailable('The connection to the RocketMQ proxy is closed');
    const { namespace, credentials } = this.settings;
    const dateTime = new Date().toISOString().replace(/[-:]|\.\d+/g, '');
    const metadata = new Metadata();
    metadata.set('x-mq-protocol', 'v2');
    metadata.set('x-mq-client-id', clientId);
    metadata.set('x-mq-date-time', dateTime);
    metadata.set('x-mq-request-id', randomUUID());
    // The broker's list of languages has no Node.js.
    metadata.set('x-mq-language', 'HTTP');
    metadata.set('x-mq-client-version', CLIENT_VERSION);
    if (namespace) metadata.set('x-mq-namespace', namespace);
    if (!credentials) return metadata;
    const signature = createHmac('sha1', credentials.password).update(dateTime).digest('hex').toUpperCase();
    const parts = `Credential=${credentials.username}, SignedHeaders=x-mq-date-time, Signature=${signature}`;
    metadata.set('authorization', `MQv2-HMAC-SHA1 ${parts}`);
    if (credentials.securityToken) metadata.set('x-mq-session-token', credentials.securityToken);
    return metadata;
  }
}
