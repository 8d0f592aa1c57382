import assert from 'node:assert/strict';
import type { RawClient } from './raw-client.ts';
import type { TestContext } from './test-context.ts';
import { getCredentials } from './target.ts';
import { retryAssertion } from './async.ts';

export type Credentials = { username: string; password: string };
export type ApiResponse = { status: number; body: unknown; headers: Headers };
export type Permissions = { configure: string; write: string; read: string };
type RequestOptions = { login?: Credentials; headers?: Record<string, string> };
type PolicyOptions = { priority?: number; 'apply-to'?: string; kind?: 'policies' | 'operator-policies' };

export const FULL_PERMISSIONS: Permissions = { configure: '.*', write: '.*', read: '.*' };

/** A template tag that percent-encodes each value as one segment of an API path. */
export function encodePath(parts: TemplateStringsArray, ...values: string[]): string {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** HTTP API client. Objects from `createVhost`, `createUser` and `createPolicy` are deleted when the case ends. */
export class ManagementClient {
  readonly url: URL;
  private readonly context: TestContext;

  constructor(context: TestContext, url: URL) {
    this.context = context;
    this.url = url;
  }

  async request(method: string, resource: string, body?: unknown, options: RequestOptions = {}): Promise<ApiResponse> {
    const { username, password } = options.login ?? getCredentials(this.context.target.urls[0]);
    const authorization = `Basic ${Buffer.from(`${username}:${password}`).toString('base64')}`;
    const response = await fetch(`${this.url.href.replace(/\/$/, '')}/api/${resource}`, {
      method,
      headers: { authorization, 'content-type': 'application/json', ...options.headers },
      body: JSON.stringify(body),
      redirect: 'manual',
    });
    const text = await response.text();
    const isJson = text !== '' && response.headers.get('content-type')?.includes('json');
    return { status: response.status, headers: response.headers, body: isJson ? JSON.parse(text) : text };
  }

  async requestStatus(method: string, resource: string, body?: unknown, options?: RequestOptions): Promise<number> {
    return (await this.request(method, resource, body, options)).status;
  }

  /** Asserts a status below 300 and returns the response body. */
  async send<Body = unknown>(method: string, resource: string, body?: unknown): Promise<Body> {
    const response = await this.request(method, resource, body);
    assert.ok(
      response.status < 300,
      `${method} ${resource} returned ${response.status} ${JSON.stringify(response.body)}`,
    );
    return response.body as Body;
  }

  get<Body = unknown>(resource: string): Promise<Body> {
    return this.send('GET', resource);
  }

  /** A unique name for an object under `collection`, which is deleted when the case ends. */
  reserveName(collection: string): string {
    const name = this.context.createName();
    this.context.addCleanup(() => this.request('DELETE', `${collection}/${name}`));
    return name;
  }

  async createVhost(): Promise<string> {
    const name = this.reserveName('vhosts');
    await this.send('PUT', `vhosts/${name}`, {});
    return name;
  }

  /** A user with these permissions in the suite's vhost, or with none if they are null. */
  async createUser(permissions: Permissions | null = FULL_PERMISSIONS, tags = ''): Promise<Credentials> {
    const login = { username: this.reserveName('users'), password: this.context.createName() };
    await this.send('PUT', `users/${login.username}`, { password: login.password, tags });
    if (permissions)
      await this.send('PUT', encodePath`permissions/${this.context.vhost}/${login.username}`, permissions);
    return login;
  }

  /** Waits until the API lists the connection, and returns its name. */
  waitForConnectionName(client: RawClient): Promise<string> {
    return retryAssertion(async () => {
      const connections = await this.get<{ name: string; client_properties?: { id?: string } }[]>('connections');
      const match = connections.find((connection) => connection.client_properties?.id === client.id);
      return match?.name ?? assert.fail('the connection is not listed');
    });
  }

  /** Returns the policy's path. */
  async createPolicy(
    pattern: string,
    definition: object,
    { kind = 'policies', ...rest }: PolicyOptions = {},
  ): Promise<string> {
    const collection = encodePath`${kind}/${this.context.vhost}`;
    const resource = `${collection}/${this.reserveName(collection)}`;
    await this.send('PUT', resource, { pattern, definition, ...rest });
    return resource;
  }
}
