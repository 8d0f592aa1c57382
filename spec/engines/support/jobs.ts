import type { Clients } from '../../support/clients.ts';
import { waitUntil } from '../../support/wait-until.ts';

export const createNumberedBodies = (count: number) => Array.from({ length: count }, (_, index) => `${index}`);

export function startJob(broker: Clients, queue: string, action: string, body: object = {}) {
  return broker.api('POST', `queues/%2F/${queue}/messages/${action}`, {
    all: 'ids' in body ? undefined : true,
    ...body,
  });
}

export function waitForJob(broker: Clients, { id }: { id: string }) {
  return waitUntil(async () => {
    const job = await broker.api('GET', `jobs/${id}`);
    return job.state !== 'running' && job;
  }, 60_000);
}

/** Runs a delete, move or redrive to its end. Without `ids` in `body`, it selects all messages. */
export async function runJob(broker: Clients, queue: string, action: string, body?: object) {
  return waitForJob(broker, await startJob(broker, queue, action, body));
}
