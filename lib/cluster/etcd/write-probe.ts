import { AmqpError } from '../../message/amqp-error.ts';
import type { ClusterContext } from '../context.ts';

const PROBE_KEY = 'write-probe';

/**
 * Rejects unless etcd accepts writes now. Call it before an operator's change: a real write that times out may
 * still be applied when etcd returns. The probe passes consensus and the quota check, but no key has revision 1,
 * so it never writes.
 */
export async function requireWritableEtcd({ keyspace }: ClusterContext): Promise<void> {
  await keyspace.compareAndSwap({ key: PROBE_KEY, revision: 1, writes: [{ key: PROBE_KEY, value: 0 }] });
}

/** For a write that failed although the probe had just passed. It is not sent again. */
export function createUnknownOutcomeError(change: string): AmqpError {
  return new AmqpError(
    'RESOURCE_ERROR',
    `etcd did not confirm ${change}, and may or may not have stored it; check 'leveret cluster status' once etcd is back`,
  );
}
