import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import { text as readText } from 'node:stream/consumers';
import type { ApiErrorBody } from '../../management/api-types.ts';

const IDLE_TIMEOUT_MS = 300_000;

export type ApiConnectionOptions = { url: string; user?: string; password?: string };

/** Builds a path under `/api`, percent-encoding each name that is put into it. */
export function buildPath(parts: TemplateStringsArray, ...names: string[]): string {
  if (names.includes('')) throw new Error('a name cannot be empty');
  return String.raw(parts, ...names.map(encodeURIComponent));
}

/** Builds `?a=1&b=2` from the parameters that have a value. */
export function buildQuery(parameters: Record<string, string | number | boolean | undefined>): string {
  const definedEntries = Object.entries(parameters).filter(([, value]) => value !== undefined);
  return `?${new URLSearchParams(definedEntries.map(([name, value]): [string, string] => [name, String(value)])).toString()}`;
}

function hasContentType(response: IncomingMessage, type: string): boolean {
  return response.headers['content-type']?.includes(type) === true;
}

export class ApiClient {
  private readonly origin: string;
  private readonly prefix: string;
  private readonly authorization: string;

  constructor({ url, user, password }: ApiConnectionOptions) {
    const address = URL.parse(url);
    if (address === null || !['http:', 'https:'].includes(address.protocol)) {
      throw new Error("--url must be the address of the broker's HTTP port, such as http://127.0.0.1:15672");
    }
    const name = user ?? (decodeURIComponent(address.username) || 'guest');
    const secret = password ?? (decodeURIComponent(address.password) || 'guest');
    this.authorization = `Basic ${Buffer.from(`${name}:${secret}`).toString('base64')}`;
    this.origin = address.origin;
    this.prefix = address.pathname.replace(/(\/api)?\/?$/, '');
  }

  get<ResponseBody>(target: string): Promise<ResponseBody> {
    return this.send('GET', target);
  }

  /** A `Buffer` is sent as it is, and any other body as JSON. An empty response returns undefined. */
  async send<ResponseBody = undefined>(method: string, target: string, body?: object): Promise<ResponseBody> {
    const response = await this.requestOrThrow(method, target, body);
    const text = await readText(response).catch(this.throwUnreachable);
    if (text === '') return undefined as ResponseBody;
    if (!hasContentType(response, 'json')) throw this.createNotABrokerError();
    return JSON.parse(text) as ResponseBody;
  }

  /** Streams the response body, which must have the content type `type`. */
  async *download(method: string, target: string, type: string): AsyncIterable<Uint8Array> {
    const response = await this.requestOrThrow(method, target);
    try {
      if (hasContentType(response, type)) return yield* response;
    } catch (error) {
      this.throwUnreachable(error as Error);
    }
    response.destroy();
    throw this.createNotABrokerError();
  }

  private createNotABrokerError(): Error {
    return new Error(`${this.origin}${this.prefix} is not a broker's HTTP API`);
  }

  private readonly throwUnreachable = (error: NodeJS.ErrnoException): never => {
    throw new Error(`cannot reach ${this.origin}: ${error.message || error.code}`);
  };

  private async requestOrThrow(method: string, target: string, body?: object): Promise<IncomingMessage> {
    const response = await this.sendRequest(method, target, body).catch(this.throwUnreachable);
    const { statusCode: status = 0, statusMessage } = response;
    if (status < 300) return response;

    const text = await readText(response).catch(this.throwUnreachable);
    const { error, reason } =
      hasContentType(response, 'json') && text !== ''
        ? (JSON.parse(text) as ApiErrorBody)
        : { error: '', reason: statusMessage };
    const pathSuffix = status === 404 && reason === 'Not Found' ? `: ${target.split('?')[0]}` : '';
    const hint = error === 'not_authenticated' ? '; see --user and --password' : '';
    throw new Error(`${reason}${pathSuffix}${hint} (HTTP ${status})`);
  }

  /** Not `fetch`, which would normalize the names `.` and `..` as path segments. */
  private async sendRequest(method: string, target: string, body?: object) {
    const { request } = await (this.origin.startsWith('https:') ? import('node:https') : import('node:http'));
    const headers = { authorization: this.authorization, 'content-type': 'application/json' };
    const clientRequest = request(this.origin, {
      method,
      path: `${this.prefix}/api${target}`,
      headers,
      timeout: IDLE_TIMEOUT_MS,
    });
    clientRequest.on('timeout', () => clientRequest.destroy(new Error(`no response for ${IDLE_TIMEOUT_MS / 1000} s`)));
    clientRequest.end(body instanceof Buffer ? body : JSON.stringify(body));
    const [response] = (await once(clientRequest, 'response')) as [IncomingMessage];
    // An error response may arrive, and the socket close, while the body is still being sent.
    clientRequest.on('error', () => {});
    return response;
  }
}
