import type { Etcd } from '../../support/etcd.ts';

/** Returns the request fields that select the keys under `/leveret/` and `prefix`, which ends in a slash or is empty. */
export function selectPrefix(prefix = '') {
  const key = `/leveret/${prefix}`;
  return { key: btoa(key), range_end: btoa(`${key.slice(0, -1)}0`) };
}

export async function listEtcdKeys(etcd: Etcd, prefix = ''): Promise<string[]> {
  const { kvs = [] } = await etcd.call('kv/range', { ...selectPrefix(prefix), keys_only: true });
  return kvs.map(({ key }) => Buffer.from(key, 'base64').toString().slice('/leveret/'.length));
}

export function putEtcdValue(etcd: Etcd, key: string, value: unknown) {
  const [encodedKey, encodedValue] = [`/leveret/${key}`, JSON.stringify(value)].map((text) =>
    Buffer.from(text).toString('base64'),
  );
  return etcd.call('kv/put', { key: encodedKey, value: encodedValue });
}

export async function readEtcdRevision(etcd: Etcd) {
  return Number((await etcd.call('kv/range', { key: 'AA==' })).header.revision);
}
