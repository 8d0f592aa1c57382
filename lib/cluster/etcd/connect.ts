import type { Config } from '../../config/index.ts';
import { readPemFiles } from '../../net/pem-files.ts';
import { EtcdClient } from './client.ts';
import { Keyspace } from './keyspace.ts';

/**
 * Credentials come from the first URL that has them, and are stripped from the endpoints so that they are never logged.
 */
export function connectToEtcd({ etcd, etcdPrefix, etcdCa, etcdCert, etcdKey }: Config): Keyspace {
  const urls = etcd!.map((url) => new URL(url));
  const withLogin = urls.find(({ username }) => username !== '');
  const etcdClient = new EtcdClient({
    endpoints: urls.map(({ origin }) => origin),
    login: withLogin && {
      name: decodeURIComponent(withLogin.username),
      password: decodeURIComponent(withLogin.password),
    },
    tls: readPemFiles('--etcd', { cert: etcdCert, key: etcdKey, ca: etcdCa }),
  });
  return new Keyspace(etcdClient, etcdPrefix);
}
