import { signal } from '@preact/signals';
import { ApiError, buildApiPath, mutationCount, sendRequest, resolveUrl } from './http.ts';
import type { ApiErrorBody, LivePush, LiveRequest } from './types.ts';

export type FeedResponse<Data> = { data?: Data; error?: ApiError };
type Listener = (response: FeedResponse<unknown>) => void;
type Subscription = { id: string; path: string; listeners: Set<Listener>; latest?: FeedResponse<unknown> };

const INITIAL_RETRY_MS = 250;
const MAX_RETRY_MS = 4000;
const HEARTBEAT_INTERVAL_MS = 5000;
const PROBE_ID = 'probe';

/** The one WebSocket of a signed-in console. Listeners to the same path share a subscription. */
class Feed {
  readonly state = signal<'connecting' | 'live' | 'lost'>('connecting');
  private readonly subscriptions = new Map<string, Subscription>();
  private socket: WebSocket | undefined;
  private retryTimer: number | undefined;
  private heartbeatTimer: number | undefined;
  private missedHeartbeats = 0;
  private failureCount = 0;
  private lastId = 0;

  constructor() {
    // A hidden tab unsubscribes, so it causes no load on the broker.
    document.addEventListener('visibilitychange', () => this.syncSubscriptions());
    // The broker refreshes expensive responses infrequently, but responds to a new subscription immediately.
    mutationCount.subscribe(() => this.syncSubscriptions());
  }

  open(): void {
    const url = resolveUrl(buildApiPath(['live']));
    url.protocol = url.protocol.replace('http', 'ws');
    this.socket = new WebSocket(url);
    this.socket.onopen = () => {
      this.failureCount = 0;
      this.state.value = 'live';
      this.syncSubscriptions();
    };
    this.socket.onmessage = (event: MessageEvent<string>) => this.handlePush(JSON.parse(event.data));
    this.socket.onclose = () => this.reconnect();
    this.missedHeartbeats = 0;
    this.heartbeatTimer = setInterval(() => this.checkHeartbeat(), HEARTBEAT_INTERVAL_MS);
  }

  close(): void {
    clearTimeout(this.retryTimer);
    clearInterval(this.heartbeatTimer);
    if (this.socket) this.socket.onclose = null;
    this.socket?.close();
    this.state.value = 'connecting';
  }

  /** Returns the function that stops listening. */
  listen(path: string, listener: Listener): () => void {
    const existing = this.subscriptions.get(path);
    const subscription = existing ?? { id: String(++this.lastId), path, listeners: new Set<Listener>() };
    this.subscriptions.set(path, subscription);
    subscription.listeners.add(listener);
    if (!existing) this.syncSubscription(subscription);
    else if (existing.latest) listener(existing.latest);

    return () => {
      subscription.listeners.delete(listener);
      if (subscription.listeners.size > 0) return;
      this.subscriptions.delete(path);
      this.syncSubscription(subscription);
    };
  }

  /** A hung broker or a network failure closes no socket: probes after 2 idle intervals, reconnects after 3. */
  private checkHeartbeat(): void {
    this.missedHeartbeats = document.hidden ? 0 : this.missedHeartbeats + 1;
    if (this.missedHeartbeats === 2) this.send({ type: 'subscribe', id: PROBE_ID, path: buildApiPath(['whoami']) });
    if (this.missedHeartbeats === 3) this.reconnect();
  }

  private syncSubscriptions(): void {
    for (const subscription of this.subscriptions.values()) this.syncSubscription(subscription);
  }

  private syncSubscription({ id, path, listeners }: Subscription): void {
    const isActive = listeners.size > 0 && !document.hidden;
    this.send(isActive ? { type: 'subscribe', id, path } : { type: 'unsubscribe', id });
  }

  private send(request: LiveRequest): void {
    if (this.socket?.readyState === WebSocket.OPEN) this.socket.send(JSON.stringify(request));
  }

  private handlePush({ id, status, body }: LivePush): void {
    this.missedHeartbeats = 0;
    if (id === PROBE_ID) this.send({ type: 'unsubscribe', id });
    const subscription = [...this.subscriptions.values()].find((candidate) => candidate.id === id);
    if (!subscription) return;
    subscription.latest = status < 400 ? { data: body } : { error: new ApiError(status, body as ApiErrorBody) };
    for (const listener of subscription.listeners) listener(subscription.latest);
  }

  private reconnect(): void {
    this.close();
    this.state.value = 'lost';
    const delayMs = Math.min(INITIAL_RETRY_MS * 2 ** this.failureCount++, MAX_RETRY_MS);
    this.retryTimer = setTimeout(() => this.open(), delayMs);
    // A browser does not say why an upgrade failed. If the login has ended, this request signs out.
    sendRequest('GET', buildApiPath(['whoami'])).catch(() => {});
  }
}

export const feed = new Feed();
