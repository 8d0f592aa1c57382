import type { Logger } from '../../support/logger.ts';
import type { EtcdClient } from './client.ts';

const LOG_INTERVAL_MS = 10_000;

/** Until the result is disposed, calls wait for etcd without a deadline and log why. `signal` closes the client. */
export function waitForEtcdOnStartup(etcdClient: EtcdClient, log: Logger, signal: AbortSignal | undefined): Disposable {
  let loggedAtMs = -Infinity;
  const closeClient = (): void => etcdClient.close();
  etcdClient.onWaiting = (reason) => {
    if (performance.now() - loggedAtMs < LOG_INTERVAL_MS) return;
    loggedAtMs = performance.now();
    log.warn(`waiting for etcd: ${reason}`);
  };
  signal?.throwIfAborted();
  signal?.addEventListener('abort', closeClient);
  return {
    [Symbol.dispose]() {
      etcdClient.onWaiting = undefined;
      signal?.removeEventListener('abort', closeClient);
    },
  };
}
