import type { Broker } from '../../broker/broker.ts';
import type { MemoryBudget } from '../../runtime/memory-budget.ts';
import { InboundAccount } from '../../runtime/inbound-budget.ts';
import type { QuotaWaiter } from '../../runtime/quota.ts';
import { createUnavailableError } from '../http/api-error.ts';

/** A body is in memory as its chunks, their concatenation, the JSON text, the payload and the record. */
const COPIES_OF_BODY = 5;
/** Any request fits an otherwise unused quota. */
const MAX_QUOTA_SHARE = 0.5;
const WAIT_TIMEOUT_MS = 10_000;

export function requireNoAlarm({ alarms }: Broker): void {
  if (alarms.length > 0) throw createUnavailableError(`publishing is blocked: low on ${alarms.join(' and ')}`);
}

/** Never exceeds the quota: a request that stalls cannot be evicted, and would block the AMQP clients. */
function tryReserve(memory: MemoryBudget, account: InboundAccount, bytes: number): boolean {
  const reservedBytes = Math.min(bytes, Math.floor(MAX_QUOTA_SHARE * memory.inbound.quota.capacity));
  if (!memory.inbound.isWithinQuota(account, reservedBytes) || !account.requestAdmission(reservedBytes)) return false;
  account.reserve(reservedBytes);
  return true;
}

function waitForReservation(memory: MemoryBudget, account: InboundAccount, bytes: number): Promise<void> {
  const { waiters } = memory.inbound.quota;
  const { promise, resolve, reject } = Promise.withResolvers<void>();
  const waiter: QuotaWaiter = {
    retry: () => (tryReserve(memory, account, bytes) ? resolve() : void waiters.add(waiter)),
  };
  const timer = setTimeout(() => {
    waiters.delete(waiter);
    reject(
      createUnavailableError(`publishing is blocked: no memory for the request's body within ${WAIT_TIMEOUT_MS} ms`),
    );
  }, WAIT_TIMEOUT_MS).unref();
  waiters.add(waiter);
  return promise.finally(() => clearTimeout(timer));
}

/** Runs `publish`, which reads the body of `request`, once the node's inbound budget has admitted that body. */
export async function withPublishBudget<Result>(
  broker: Broker,
  request: Request,
  maxBodyBytes: number,
  publish: () => Promise<Result>,
): Promise<Result> {
  requireNoAlarm(broker);
  const { memory } = broker;
  const bytes = COPIES_OF_BODY * Math.min(maxBodyBytes, Number(request.headers.get('content-length') ?? Infinity));
  const account = new InboundAccount(memory.inbound);
  if (!tryReserve(memory, account, bytes)) await waitForReservation(memory, account, bytes);
  try {
    return await publish();
  } finally {
    account.release(account.reservedBytes);
  }
}
