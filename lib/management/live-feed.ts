import type { RawData, WebSocket } from 'ws';
import type { ApiErrorBody, LiveRequest } from './api-types.ts';
import { parseJson, readWithLimit } from './http/request-body.ts';
import * as is from './http/schema.ts';
import type { HttpLogin } from './security/authenticator.ts';

/** Returns the API's response to a GET of `path` by `login`. */
export type PathReader = (path: string, login: HttpLogin) => Promise<Response> | Response;

type FeedSubscription = { socket: WebSocket; login: HttpLogin; id: string; sent?: string };

const MIN_REFRESH_INTERVAL_MS = 250;
const MAX_REFRESH_INTERVAL_MS = 5000;
/** An expensive response is refreshed less often, so that it takes at most this fraction of the time. */
const MAX_DUTY_CYCLE = 1 / 25;
const MAX_RESPONSE_BYTES = 4 * 1024 * 1024;
const MAX_UNSENT_BYTES = 1024 * 1024;
const MAX_SUBSCRIPTIONS = 32;
const PING_INTERVAL_MS = 30_000;
const POLICY_VIOLATION = 1008;
const LOGIN_ENDED = 4401;

const checkRequest = is.createValidator<LiveRequest>({
  ...is.object(
    {
      type: is.enumeration('subscribe', 'unsubscribe'),
      id: is.name,
      path: { type: 'string', pattern: '^/api/', description: 'a path under /api/' },
    },
    ['type', 'id'],
  ),
  if: { properties: { type: { const: 'subscribe' } } },
  // oxlint-disable-next-line unicorn/no-thenable -- JSON Schema's keyword
  then: { required: ['path'] },
});

/** The part of a `LivePush` that follows its id. */
function formatPush(status: number, bodyJson: string): string {
  return `"status":${status},"body":${bodyJson}}`;
}

function formatErrorPush(status: number, error: string, reason: string): string {
  return formatPush(status, JSON.stringify({ error, reason } satisfies ApiErrorBody));
}

async function formatResponsePush(response: Response): Promise<string> {
  const body = await readWithLimit(response.body, MAX_RESPONSE_BYTES);
  if (!body)
    return formatErrorPush(
      413,
      'payload_too_large',
      `the response exceeds the feed limit of ${MAX_RESPONSE_BYTES} bytes: set page`,
    );
  return formatPush(response.status, body.toString() || 'null');
}

function sendPush(subscription: FeedSubscription, text: string): void {
  const { socket, id, sent } = subscription;
  // A slow client skips intermediate states, and gets the latest once it has caught up.
  if (text === sent || socket.bufferedAmount > MAX_UNSENT_BYTES) return;
  subscription.sent = text;
  socket.send(`{"id":${JSON.stringify(id)},${text}`);
}

/** One path as one user sees it, read once for all of that user's pages. */
class PathWatcher {
  readonly subscriptions = new Set<FeedSubscription>();
  private readonly read: (login: HttpLogin) => Promise<Response> | Response;
  private timer: NodeJS.Timeout | undefined;
  private isReading = false;
  private lastCostMs = 0;

  constructor(read: (login: HttpLogin) => Promise<Response> | Response) {
    this.read = read;
  }

  scheduleRefresh(delayMs: number): void {
    if (this.isReading) return;
    this.stop();
    this.timer = setTimeout(() => void this.refresh(), delayMs);
  }

  stop(): void {
    clearTimeout(this.timer);
  }

  private async refresh(): Promise<void> {
    this.isReading = true;
    const readers = await this.filterAuthenticated();
    const startedAt = performance.now();
    if (readers.length > 0) {
      const text = await this.readPush(readers[0].login);
      for (const reader of readers) if (this.subscriptions.has(reader)) sendPush(reader, text);
    }
    this.isReading = false;

    // The minimum of two measurements, so that one garbage collection does not stall the page.
    const costMs = performance.now() - startedAt;
    const intervalMs = Math.min(costMs, this.lastCostMs) / MAX_DUTY_CYCLE;
    this.lastCostMs = costMs;
    if (this.subscriptions.size > 0)
      this.scheduleRefresh(Math.min(MAX_REFRESH_INTERVAL_MS, Math.max(MIN_REFRESH_INTERVAL_MS, intervalMs)));
  }

  private async filterAuthenticated(): Promise<FeedSubscription[]> {
    const all = [...this.subscriptions];
    const validity = await Promise.all(all.map(({ socket, login }) => checkLoginOrClose(socket, login)));
    return all.filter((_, index) => validity[index]);
  }

  private async readPush(login: HttpLogin): Promise<string> {
    try {
      return await formatResponsePush(await this.read(login));
    } catch {
      return formatErrorPush(500, 'internal_error', 'the response could not be read');
    }
  }
}

async function checkLoginOrClose(socket: WebSocket, login: HttpLogin): Promise<boolean> {
  const isValid = await login.isValid();
  if (!isValid) socket.close(LOGIN_ENDED, 'the login has ended');
  return isValid;
}

function startHeartbeat(socket: WebSocket, login: HttpLogin): void {
  let hasReceivedPong = true;
  const timer = setInterval(() => {
    if (!hasReceivedPong) return socket.terminate();
    hasReceivedPong = false;
    socket.ping();
    void checkLoginOrClose(socket, login);
  }, PING_INTERVAL_MS);
  socket.on('pong', () => (hasReceivedPong = true)).on('close', () => clearInterval(timer));
}

/** `/api/live`: pushes the response to a GET whenever it changes. */
export class LiveFeed {
  private readonly read: PathReader;
  private readonly watchers = new Map<string, PathWatcher>();

  constructor(read: PathReader) {
    this.read = read;
  }

  attach(socket: WebSocket, login: HttpLogin): void {
    const cancels = new Map<string, () => void>();
    const handleRequest = (request: LiveRequest) => {
      cancels.get(request.id)?.();
      cancels.delete(request.id);
      if (request.type === 'unsubscribe') return;
      const subscription = { socket, login, id: request.id };
      if (cancels.size < MAX_SUBSCRIPTIONS) cancels.set(request.id, this.subscribe(request.path, subscription));
      else
        sendPush(
          subscription,
          formatErrorPush(429, 'too_many_requests', `a socket is limited to ${MAX_SUBSCRIPTIONS} subscriptions`),
        );
    };
    socket.on('message', (data: RawData) => {
      try {
        handleRequest(checkRequest(parseJson((data as Buffer).toString(), 'the request'), 'request'));
      } catch (error) {
        socket.close(POLICY_VIOLATION, (error as Error).message.replace(/[^ -~]/g, '?').slice(0, 120));
      }
    });
    socket.on('error', () => socket.terminate());
    socket.on('close', () => cancels.forEach((cancel) => cancel()));
    startHeartbeat(socket, login);
  }

  /** Returns the function that ends the subscription. */
  private subscribe(path: string, subscription: FeedSubscription): () => void {
    const key = JSON.stringify([subscription.login.user, path]);
    const watcher = this.watchers.getOrInsertComputed(key, () => new PathWatcher((login) => this.read(path, login)));
    watcher.subscriptions.add(subscription);
    watcher.scheduleRefresh(0);
    return () => {
      watcher.subscriptions.delete(subscription);
      if (watcher.subscriptions.size > 0) return;
      watcher.stop();
      this.watchers.delete(key);
    };
  }
}
