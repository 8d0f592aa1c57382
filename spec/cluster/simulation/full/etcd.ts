import { EventEmitter } from 'node:events';
import { Readable } from 'node:stream';
import { type Network, OrderedChannel } from './network.ts';
import { Sandbox } from './sandbox.ts';

/** As the JSON gateway writes it: `key` and `value` are base64. A deletion has no `value`. */
type KeyValue = { key: string; value?: string; mod_revision: number; lease?: string };
type KeyRange = { key: string; range_end?: string };
type Operation = {
  request_range?: KeyRange;
  request_put?: KeyValue;
  request_delete_range?: KeyRange;
  request_txn?: Transaction;
};
type Transaction = { compare?: KeyValue[]; success?: Operation[]; failure?: Operation[] };

/** The part of etcd's JSON gateway that a node uses. It keeps all history, and returns each range in one page. */
export class SimulatedEtcd {
  private readonly network: Network;
  private readonly process: Sandbox;
  private readonly items = new Map<string, KeyValue>();
  private readonly history: KeyValue[] = [];
  private readonly watchers = new Set<(changes: KeyValue[]) => void>();
  private readonly leases = new Map<string, { TTL: number; expiresAt: number }>();
  private revision = 1;
  private leaseCount = 0;

  constructor(network: Network) {
    this.network = network;
    this.process = new Sandbox(network.clock, 'etcd');
  }

  /** Replaces `http.request` in `client`. A request that its client has aborted may still take effect. */
  createRequest(client: Sandbox, url: URL, { signal, timeout }: { signal: AbortSignal; timeout?: number }) {
    const response = Object.assign(new Readable({ read() {} }), { statusCode: 200 }).on('error', () => {});
    const responseChannel = new OrderedChannel(this.network, 'etcd', client);
    let chunkCount = 0;
    const restartTimeout = (expectedCount = chunkCount) => {
      if (timeout) client.schedule(timeout, () => chunkCount === expectedCount && request.emit('timeout'));
    };
    const write = (body: object, isLast: boolean) =>
      responseChannel.send(() => {
        if (response.destroyed) return;
        if (chunkCount++ === 0) request.emit('response', response);
        restartTimeout();
        response.push(`${JSON.stringify(body)}\n`);
        if (isLast) response.push(null);
      });
    const request = Object.assign(new EventEmitter(), {
      destroy(error: Error) {
        if (response.destroyed) return;
        request.emit('error', error);
        response.destroy(error);
      },
      end: (json = '{}') => {
        restartTimeout();
        new OrderedChannel(this.network, client.host, this.process).send(() => {
          if (url.pathname !== '/v3/watch') return write(this.handleRequest(url.pathname, JSON.parse(json)), true);
          const watcher = (changes: KeyValue[]) => {
            if (response.destroyed || !client.isAlive) this.watchers.delete(watcher);
            else write({ result: { events: changes.map((kv) => ({ kv })) } }, false);
          };
          const { start_revision: startRevision } = JSON.parse(json).create_request;
          this.watchers.add(watcher);
          watcher(this.history.filter((change) => change.mod_revision >= startRevision));
        });
      },
    });
    const abort = () => request.destroy(signal.reason);
    signal.addEventListener('abort', abort);
    response.on('close', () => signal.removeEventListener('abort', abort));
    return request;
  }

  private handleRequest(path: string, body): object {
    const result = this.commit(() => {
      switch (path) {
        case '/v3/kv/range':
          return this.readRange(body);
        case '/v3/kv/txn':
          return this.runTransaction(body);
        case '/v3/lease/grant':
          return this.grantLease(body.TTL);
        case '/v3/lease/keepalive':
          return { result: { TTL: this.renewLease(body.ID) } };
        case '/v3/lease/revoke':
          return this.revokeLease(body.ID);
        case '/v3/maintenance/status':
          return { dbSize: 0, dbSizeInUse: 0 };
        case '/v3/maintenance/alarm':
        case '/v3/kv/compaction':
        case '/metrics':
          return {};
        default:
          throw new Error(`the simulated etcd does not implement ${path}`);
      }
    });
    return { ...result, header: { revision: this.revision } };
  }

  /** All changes that `work` makes share one revision. */
  private commit(operation: () => object) {
    const changeCount = this.history.length;
    const result = operation();
    if (this.history.length === changeCount) return result;
    this.revision++;
    for (const watcher of this.watchers) watcher(this.history.slice(changeCount));
    return result;
  }

  private readRange({ key, range_end: rangeEnd }: KeyRange) {
    const [first, end] = [atob(key), rangeEnd ? atob(rangeEnd) : `${atob(key)}\0`];
    const keys = [...this.items.keys()].filter((itemKey) => itemKey >= first && (itemKey < end || end === '\0')).sort();
    return keys.length > 0 ? { kvs: keys.map((itemKey) => this.items.get(itemKey)!) } : {};
  }

  private write({ key, value, lease }: Omit<KeyValue, 'mod_revision'>) {
    const change = { key, value, lease, mod_revision: this.revision + 1 };
    this.history.push(change);
    if (value === undefined) this.items.delete(atob(key));
    else this.items.set(atob(key), change);
  }

  private runTransaction({ compare = [], success = [], failure = [] }: Transaction): object {
    const succeeded = compare.every(
      ({ key, mod_revision: revision }) => (this.items.get(atob(key))?.mod_revision ?? 0) === revision,
    );
    return { succeeded, responses: (succeeded ? success : failure).map((operation) => this.runOperation(operation)) };
  }

  private runOperation({
    request_range: range,
    request_put: put,
    request_delete_range: deletion,
    request_txn: nested,
  }: Operation) {
    if (range) return { response_range: this.readRange(range) };
    if (nested) return { response_txn: this.runTransaction(nested) };
    if (put) this.write(put);
    else for (const { key } of this.readRange(deletion!).kvs ?? []) this.write({ key });
    return {};
  }

  private grantLease(TTL: number) {
    const ID = String(++this.leaseCount);
    this.leases.set(ID, { TTL, expiresAt: 0 });
    this.renewLease(ID);
    return { ID };
  }

  /** Returns 0 for a lease that has expired. */
  private renewLease(id: string) {
    const lease = this.leases.get(id);
    if (!lease) return 0;
    const expiresAt = (lease.expiresAt = this.network.clock.now + lease.TTL * 1000);
    this.process.schedule(
      lease.TTL * 1000,
      () => lease.expiresAt === expiresAt && this.commit(() => this.revokeLease(id)),
    );
    return lease.TTL;
  }

  private revokeLease(id: string) {
    this.leases.delete(id);
    for (const { key, lease } of this.items.values()) if (lease === id) this.write({ key });
    return {};
  }
}
