import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { WebSocket } from 'ws';
import type { Clients } from './clients.ts';
import { waitUntil } from './wait-until.ts';

/** `login` is `user:password`, or null for none. A string or a Buffer as `body` is sent as it is. */
type Options = { body?: unknown; login?: string | null; headers?: Record<string, string> };

function buildHeaders({ login = 'guest:guest', headers }: Options) {
  return { ...(login && { authorization: `Basic ${Buffer.from(login).toString('base64')}` }), ...headers };
}

/** Unlike fetch, this may set any header, and returns error responses. A relative `path` is under /api. */
export async function sendRequest(broker: Clients, method: string, path: string, options: Options = {}) {
  const { body } = options;
  const target = { port: broker.httpPort, host: '127.0.0.1', path: path.startsWith('/') ? path : `/api/${path}` };
  const clientRequest = request({ ...target, method, headers: buildHeaders(options), agent: false });
  clientRequest.end(typeof body === 'string' || body instanceof Buffer ? body : JSON.stringify(body));
  const [response] = await once(clientRequest, 'response');
  clientRequest.on('error', () => {});
  const content = await text(response);
  const isJson = response.headers['content-type']?.includes('json') && content !== '';
  return { status: response.statusCode, headers: response.headers, body: isJson ? JSON.parse(content) : content };
}

export async function getStatusCode(...args: Parameters<typeof sendRequest>) {
  return (await sendRequest(...args)).status;
}

/** Creates a user with `name` as password, and returns the login. `access` is the pattern of all three permissions. */
export async function addUser(broker: Clients, name: string, tags: string, access?: string) {
  await broker.api('PUT', `users/${name}`, { password: name, tags });
  if (access !== undefined) {
    await broker.api('PUT', `permissions/%2F/${name}`, { configure: access, write: access, read: access });
  }
  return { login: `${name}:${name}` };
}

/** The options of a request that carries only the cookie of a new session. */
export async function logIn(broker: Clients, username = 'guest', password = username) {
  const { headers } = await sendRequest(broker, 'POST', 'session', { login: null, body: { username, password } });
  return { login: null, headers: { cookie: headers['set-cookie'][0].split(';')[0] } };
}

/** The same session for a request to another node, whose cookie has another name. */
export function getSessionForNode({ httpPort }: Clients, { headers }: Awaited<ReturnType<typeof logIn>>) {
  return { login: null, headers: { cookie: headers.cookie.replace(/_\d+=/, `_${httpPort}=`) } };
}

export async function openSocket(broker: Clients, path: string, options: Options = {}) {
  const socket = new WebSocket(`ws://127.0.0.1:${broker.httpPort}${path}`, { headers: buildHeaders(options) });
  await once(socket, 'open');
  return socket;
}

export async function openFeed(broker: Clients, options: Options = {}) {
  const socket = await openSocket(broker, '/api/live', options);
  const pushes: { id: string; status: number; body: ReturnType<typeof JSON.parse> }[] = [];
  socket.on('message', (data: Buffer) => pushes.push(JSON.parse(data.toString())));
  return {
    socket,
    pushes,
    closed: once(socket, 'close').then(([code]) => code),
    subscribe: (id: string, path: string) => socket.send(JSON.stringify({ type: 'subscribe', id, path })),
    /** Waits until the latest push for `id` is accepted. */
    waitUntil: (id: string, predicate: (push: (typeof pushes)[number]) => boolean = () => true) =>
      waitUntil(() => {
        const latest = pushes.findLast((push) => push.id === id);
        return latest && predicate(latest) && latest;
      }),
  };
}

export function getNames(items: { name: string }[]) {
  return items.map((item) => item.name);
}
