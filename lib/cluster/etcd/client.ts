import { once } from 'node:events';
import { Agent, type IncomingMessage, request } from 'node:http';
import { Agent as SecureAgent, request as requestSecurely } from 'node:https';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import type { SecureContextOptions } from 'node:tls';
import { getErrorMessage } from '../../support/errors.ts';
import { EtcdRejectionError, EtcdUnavailableError, isEtcdRejection, isTlsError, parseErrorResponse } from './errors.ts';

/** The timeout of one attempt on one endpoint, and of a call across all endpoints. */
const ATTEMPT_TIMEOUT_MS = 2000;
const CALL_TIMEOUT_MS = 3000;
const RETRY_DELAY_MS = 100;
/** An idle stream is indistinguishable from a half-open connection, so it is closed after this timeout. */
const STREAM_IDLE_TIMEOUT_MS = 4000;

type EtcdClientOptions = {
  endpoints: string[];
  tls: SecureContextOptions;
  login: { name: string; password: string } | undefined;
};

export type CallOptions<Response> = {
  attemptMs?: number;
  /** Throws to have the request repeated on the next endpoint. */
  validate?: (response: Response) => void;
  ignoresSuspension?: boolean;
};

/** A client of etcd's JSON gateway that fails over between endpoints. Every request must be idempotent. */
export class EtcdClient {
  /** While set, calls fail at once with this reason. */
  suspension: string | undefined = undefined;
  /** While set, calls have no deadline and also wait out a NOSPACE alarm. It is called after each failed round. */
  onWaiting: ((reason: string) => void) | undefined = undefined;
  private readonly options: EtcdClientOptions;
  private readonly agents: [Agent, SecureAgent];
  private lastError: string | undefined = undefined;
  private rotationCount = 0;
  private token: string | undefined = undefined;
  /** Aborted when the client leaves the current endpoint, which ends that endpoint's streams. */
  private endpointAbort = new AbortController();

  constructor(options: EtcdClientOptions) {
    this.options = options;
    this.agents = [new Agent({ keepAlive: true }), new SecureAgent({ keepAlive: true, ...options.tls })];
  }

  /** Why calls are suspended, or else why the latest one failed, if it did. */
  get unavailableReason(): string | undefined {
    return this.suspension ?? this.lastError;
  }

  get isClosed(): boolean {
    return this.endpointAbort.signal.aborted;
  }

  get endpoints(): readonly string[] {
    return this.options.endpoints;
  }

  async call<Response>(path: string, body: object, options: CallOptions<Response> = {}): Promise<Response> {
    const deadline = performance.now() + CALL_TIMEOUT_MS;
    let tlsErrorCount = 0;
    for (let attemptCount = 1; !this.isClosed; attemptCount++) {
      const { rotationCount, endpoint } = this;
      if (this.suspension && !options.ignoresSuspension) throw new EtcdUnavailableError(this.suspension);
      try {
        const response = await this.callEndpoint<Response>(endpoint, path, body, options.attemptMs);
        if (this.isClosed) break;
        options.validate?.(response);
        this.lastError = undefined;
        return response;
      } catch (error) {
        if (error instanceof EtcdRejectionError && !(this.onWaiting && isEtcdRejection(error, 'no-space'))) throw error;
        const reason = `${endpoint}: ${getErrorMessage((error as Error).cause ?? error)}`;
        tlsErrorCount = isTlsError(error) ? tlsErrorCount + 1 : 0;
        if (rotationCount === this.rotationCount) this.rotateEndpoint();
        if (attemptCount < this.endpoints.length || this.isClosed) continue;
        if (this.onWaiting && tlsErrorCount < this.endpoints.length) this.onWaiting(reason);
        else if (this.onWaiting || performance.now() > deadline)
          throw new EtcdUnavailableError((this.lastError = reason));
        await sleep(RETRY_DELAY_MS);
      }
    }
    throw new EtcdUnavailableError('this node is stopping');
  }

  /** Sends one request to one member, without retries and without changing `unavailableReason`. */
  async callEndpoint<Response>(endpoint: string, path: string, body: object, timeoutMs?: number): Promise<Response> {
    await this.logIn(endpoint);
    return this.fetchJson(endpoint, path, body, timeoutMs);
  }

  /** Returns one member's Prometheus metrics. */
  async readMetrics(endpoint: string): Promise<string> {
    return text(
      await this.sendRequest(new URL('/metrics', endpoint), undefined, AbortSignal.timeout(ATTEMPT_TIMEOUT_MS)),
    );
  }

  /** Opens a streaming response. It ends on an error, after `STREAM_IDLE_TIMEOUT_MS`, or when the endpoint rotates. */
  async openStream(path: string, body: object): Promise<IncomingMessage> {
    const { endpoint } = this;
    const { signal } = this.endpointAbort;
    await this.logIn(endpoint);
    return this.sendRequest(new URL(`/v3/${path}`, endpoint), body, signal, STREAM_IDLE_TIMEOUT_MS);
  }

  /** Throws at once if the latest request failed. */
  requireReachable(): void {
    if (this.unavailableReason) throw new EtcdUnavailableError(this.unavailableReason);
  }

  /** Ends the open streams, and directs later calls to the next endpoint. */
  rotateEndpoint(): void {
    if (this.isClosed) return;
    const { endpointAbort } = this;
    this.rotationCount++;
    this.token = undefined;
    this.endpointAbort = new AbortController();
    endpointAbort.abort();
  }

  close(): void {
    this.endpointAbort.abort();
    for (const agent of this.agents) agent.destroy();
  }

  private get endpoint(): string {
    return this.endpoints[this.rotationCount % this.endpoints.length];
  }

  private async logIn(endpoint: string): Promise<void> {
    const { login } = this.options;
    if (!login || this.token !== undefined) return;
    this.token = (await this.fetchJson<{ token: string }>(endpoint, 'auth/authenticate', login)).token;
  }

  private async fetchJson<Response>(
    endpoint: string,
    path: string,
    body: object,
    timeoutMs = ATTEMPT_TIMEOUT_MS,
  ): Promise<Response> {
    const response = await this.sendRequest(new URL(`/v3/${path}`, endpoint), body, AbortSignal.timeout(timeoutMs));
    const content = await text(response);
    const status = response.statusCode!;
    if (status !== 200 || content.startsWith('{"error"')) {
      throw parseErrorResponse(status, content, this.options.login !== undefined);
    }
    if (!content.startsWith('{'))
      throw new EtcdRejectionError(`${endpoint} does not respond with JSON, so it is not etcd`);
    return JSON.parse(content) as Response;
  }

  /** Without `body`, a GET. */
  private async sendRequest(
    url: URL,
    body: object | undefined,
    signal: AbortSignal,
    timeout?: number,
  ): Promise<IncomingMessage> {
    if (this.isClosed) throw new Error('the etcd client is closed');
    const isSecure = url.protocol === 'https:';
    // Without this header, a member that is partitioned from its leader keeps a watch open and sends no events.
    const headers = { 'grpc-metadata-hasleader': 'true', ...(this.token && { authorization: this.token }) };
    const options = { method: body ? 'POST' : 'GET', headers, signal, timeout, agent: this.agents[isSecure ? 1 : 0] };
    const outgoing = (isSecure ? requestSecurely : request)(url, options);
    outgoing.on('timeout', () => outgoing.destroy(new Error(`no data from ${url.href} for ${timeout} ms`)));
    // Errors after the response has begun reach its reader.
    outgoing.on('error', () => {}).end(body && JSON.stringify(body));
    return (await once(outgoing, 'response'))[0] as IncomingMessage;
  }
}
