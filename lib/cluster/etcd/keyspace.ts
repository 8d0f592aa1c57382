import { createInterface } from 'node:readline';
import { EtcdRejectionError, isEtcdRejection, parseErrorResponse } from './errors.ts';
import type { EtcdClient } from './client.ts';

/** A key as of `revision`. Without `value`, it was deleted at that revision. */
export type KeyValue = { key: string; value?: unknown; revision: number };
/** Without `value`, a deletion. With `isPrefix`, it deletes every key that starts with `key`. */
export type KeyWrite = { key: string; value?: unknown; lease?: string; isPrefix?: true };
/** `writes` are applied only if `key` was last modified at `revision`, which is 0 for an absent key. */
type CompareAndSwap = { key: string; revision: number; writes: KeyWrite[]; alsoUnchanged?: KeyValue[] };
/** The revision of the writes, or the key's current state if the comparison failed. */
type CompareAndSwapResult = { isDone: true; revision: number } | { isDone: false; found: KeyValue };

type KeyspaceSnapshot = { items: KeyValue[]; revision: number };

/** etcd's default limit on a transaction is 128 operations, and 1.5 MiB. */
export const MAX_TRANSACTION_OPERATIONS = 100;
/** The maximum length of `alsoUnchanged`. */
export const MAX_COMPARED_KEYS = 60;
const FIRST_PAGE_ITEMS = 100;
const MAX_PAGE_ITEMS = 5000;
const PAGE_BYTES = 2 << 20;
const PAGE_TIMEOUT_MS = 10_000;

// The gateway writes bytes as base64 and 64-bit numbers as strings, and leaves out what is zero or empty.
type RawItem = { key: string; value?: string; mod_revision: string };
type Header = { header: { revision: string } };
type RangeResponse = Header & { kvs?: RawItem[]; more?: boolean };
type TransactionResponse = {
  succeeded?: boolean;
  responses?: { response_range?: RangeResponse; response_txn?: TransactionResponse }[];
};
type WatchLine = { result?: { canceled?: boolean; events?: { kv: RawItem }[] } };

const encodeBase64 = (text: string): string => Buffer.from(text).toString('base64');
const decodeBase64 = (encoded: string): string => Buffer.from(encoded, 'base64').toString();

function describeRegression({ header }: Header, knownRevision: number): string | undefined {
  return Number(header.revision) < knownRevision
    ? `its revision is ${header.revision}, not ${knownRevision}`
    : undefined;
}

/** A watch that is catching up receives several transactions in one response. */
function groupByRevision(items: KeyValue[]): KeyValue[][] {
  const transactions: KeyValue[][] = [];
  for (const item of items) {
    if (transactions.at(-1)?.[0].revision === item.revision) transactions.at(-1)!.push(item);
    else transactions.push([item]);
  }
  return transactions;
}

/** etcd counts a nested transaction as one operation, and allows it the remainder of the outer one's limit. */
function nestOperations(operations: object[]): object[] {
  if (operations.length <= MAX_COMPARED_KEYS) return operations;
  return Array.from({ length: Math.ceil(operations.length / MAX_COMPARED_KEYS) }, (_, index) => ({
    request_txn: { success: operations.slice(index * MAX_COMPARED_KEYS, (index + 1) * MAX_COMPARED_KEYS) },
  }));
}

/** One cluster's keys in etcd, with values as JSON. */
export class Keyspace {
  readonly client: EtcdClient;
  private readonly prefix: string;
  private latestRevision = 0;

  constructor(etcdClient: EtcdClient, name: string) {
    this.client = etcdClient;
    this.prefix = `/${name}/`;
  }

  async get(key: string): Promise<KeyValue> {
    return this.decodeSingleItem(key, await this.call<RangeResponse>('kv/range', { key: this.encodeKey(key) }));
  }

  /**
   * Reads `keys` at one revision, even while the client is suspended. `regression` is set if that revision is below one
   * that etcd has reported before.
   */
  async inspectKeys(keys: string[]): Promise<{ items: KeyValue[]; regression: string | undefined }> {
    const knownRevision = this.latestRevision;
    const success = keys.map((key) => ({ request_range: { key: this.encodeKey(key) } }));
    const response = await this.client.call<Header & TransactionResponse>(
      'kv/txn',
      { success },
      { ignoresSuspension: true },
    );
    const items = keys.map((key, index) => this.decodeSingleItem(key, response.responses![index].response_range!));
    return { items, regression: describeRegression(response, knownRevision) };
  }

  /** Reads all keys as of one revision. */
  async readAll(): Promise<KeyspaceSnapshot> {
    for (;;) {
      try {
        return await this.readPages();
      } catch (error) {
        if (!isEtcdRejection(error, 'compacted')) throw error;
      }
    }
  }

  /** Whether etcd has keys outside the prefix, or does not permit this user to find out. */
  async mayHaveOtherUsers(): Promise<boolean> {
    const ranges = [
      { key: encodeBase64('\0'), range_end: this.encodeKey('') },
      { key: this.createRange('').range_end, range_end: encodeBase64('\0') },
    ];
    const success = ranges.map((range) => ({ request_range: { ...range, limit: 1, keys_only: true } }));
    try {
      const { responses } = await this.call<Header & TransactionResponse>('kv/txn', { success });
      return responses!.some(({ response_range: range }) => range!.kvs !== undefined);
    } catch (error) {
      if (error instanceof EtcdRejectionError) return true;
      throw error;
    }
  }

  async deleteKeys(keys: string[]): Promise<void> {
    await this.call('kv/txn', { success: keys.map((key) => ({ request_delete_range: { key: this.encodeKey(key) } })) });
  }

  async compareAndSwap(swap: CompareAndSwap): Promise<CompareAndSwapResult> {
    const response = await this.call<Header & TransactionResponse>('kv/txn', this.createTransaction(swap));
    return this.parseSwapResult(swap, response, response);
  }

  /** Runs independent compare-and-swaps in one transaction, so that they share one flush of etcd's log. */
  async compareAndSwapEach(swaps: CompareAndSwap[]): Promise<CompareAndSwapResult[]> {
    const success = swaps.map((swap) => ({ request_txn: this.createTransaction(swap) }));
    const response = await this.call<Header & TransactionResponse>('kv/txn', { success });
    return swaps.map((swap, index) => this.parseSwapResult(swap, response.responses![index].response_txn!, response));
  }

  /** Calls `onChange` with each transaction after `revision`. `cancelled` means that etcd cannot send some of them. */
  async watch(revision: number, onChange: (items: KeyValue[]) => void): Promise<'ended' | 'cancelled'> {
    // A compaction at revision + 1 removes that revision's deletions, and would not cancel a watch that starts there.
    const create_request = { ...this.createRange(''), start_revision: revision };
    const input = await this.client.openStream('watch', { create_request });
    try {
      for await (const line of createInterface({ input })) {
        const { result } = JSON.parse(line) as WatchLine;
        if (!result) return isEtcdRejection(parseErrorResponse(200, line, false), 'too-large') ? 'cancelled' : 'ended';
        if (result.canceled) return 'cancelled';
        const items = (result.events ?? []).map(({ kv }) => this.decodeItem(kv));
        for (const transaction of groupByRevision(items)) if (transaction[0].revision > revision) onChange(transaction);
      }
      return 'ended';
    } finally {
      input.destroy();
    }
  }

  async grantLease(seconds: number): Promise<string> {
    return (await this.client.call<{ ID: string }>('lease/grant', { TTL: seconds })).ID;
  }

  /** Resolves to false if the lease has expired. */
  async renewLease(ID: string): Promise<boolean> {
    const { result } = await this.client.call<{ result: { TTL?: string } }>('lease/keepalive', { ID });
    return Number(result.TTL) > 0;
  }

  async revokeLease(ID: string): Promise<void> {
    await this.client.call('lease/revoke', { ID });
  }

  /**
   * Sizes each page from the previous page's items. The gateway of etcd before 3.4.17 rejects a response over 4 MiB.
   */
  private async readPages(): Promise<KeyspaceSnapshot> {
    const items: KeyValue[] = [];
    let revision = 0;
    let limit = FIRST_PAGE_ITEMS;
    for (let from = '', more = true; more;) {
      let page: RangeResponse;
      try {
        page = await this.call<RangeResponse>(
          'kv/range',
          { ...this.createRange(from), limit, revision },
          PAGE_TIMEOUT_MS,
        );
      } catch (error) {
        if (limit === 1 || !isEtcdRejection(error, 'too-large')) throw error;
        limit = Math.ceil(limit / 8);
        continue;
      }
      const { kvs = [] } = page;
      const pageBytes = kvs.reduce((sum, { key, value = '' }) => sum + key.length + value.length, 0);
      for (const raw of kvs) items.push(this.decodeItem(raw));
      revision ||= Number(page.header.revision);
      limit = Math.min(MAX_PAGE_ITEMS, Math.ceil((kvs.length * PAGE_BYTES) / pageBytes));
      from = `${items.at(-1)?.key}\0`;
      more = page.more ?? false;
    }
    return { items, revision };
  }

  /** Revisions order all of a node's metadata, so a response below `latestRevision` counts as a failure. */
  private async call<Response extends Header>(path: string, body: object, attemptMs?: number): Promise<Response> {
    const knownRevision = this.latestRevision;
    function validate(response: Response): void {
      const regression = describeRegression(response, knownRevision);
      if (regression) throw new Error(`it is stale or has lost changes: ${regression}`);
    }
    const response = await this.client.call<Response>(path, body, { attemptMs, validate });
    this.latestRevision = Math.max(this.latestRevision, Number(response.header.revision));
    return response;
  }

  private createTransaction({ key, revision, writes, alsoUnchanged = [] }: CompareAndSwap): object {
    return {
      compare: [{ key, revision }, ...alsoUnchanged].map((item) => ({
        key: this.encodeKey(item.key),
        target: 'MOD',
        result: 'EQUAL',
        mod_revision: item.revision,
      })),
      success: nestOperations(
        writes.map(({ key: written, value, lease, isPrefix }) =>
          value === undefined
            ? { request_delete_range: isPrefix ? this.createRange(written, written) : { key: this.encodeKey(written) } }
            : { request_put: { key: this.encodeKey(written), value: encodeBase64(JSON.stringify(value)), lease } },
        ),
      ),
      failure: [{ request_range: { key: this.encodeKey(key) } }],
    };
  }

  private parseSwapResult(
    { key }: CompareAndSwap,
    outcome: TransactionResponse,
    { header }: Header,
  ): CompareAndSwapResult {
    if (outcome.succeeded) return { isDone: true, revision: Number(header.revision) };
    return { isDone: false, found: this.decodeSingleItem(key, outcome.responses![0].response_range!) };
  }

  private decodeSingleItem(key: string, { kvs }: RangeResponse): KeyValue {
    return kvs ? this.decodeItem(kvs[0]) : { key, revision: 0 };
  }

  /** Returns the range from `key` to the end of `keyPrefix`. */
  private createRange(key: string, keyPrefix = ''): { key: string; range_end: string } {
    // `0` is the character after `/`.
    return { key: this.encodeKey(key), range_end: encodeBase64(`${(this.prefix + keyPrefix).slice(0, -1)}0`) };
  }

  private encodeKey(key: string): string {
    return encodeBase64(this.prefix + key);
  }

  private decodeItem({ key, value, mod_revision }: RawItem): KeyValue {
    return {
      key: decodeBase64(key).slice(this.prefix.length),
      value: value === undefined ? undefined : JSON.parse(decodeBase64(value)),
      revision: Number(mod_revision),
    };
  }
}
