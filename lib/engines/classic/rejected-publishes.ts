import { SequenceMap } from '../../memory/sequence-map.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { readRecord } from '../../storage/record.ts';
import { deferWork, spendWork } from '../../runtime/work-scheduler.ts';
import type { Message } from '../../message/message.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { routeNewDeadLetter } from './dead-letter.ts';
import { reportFault } from '../common/fault-boundary.ts';
import type { Queue } from '../../broker/queue.ts';

// `reject-publish-dlx`. The publisher keeps the responsibility for a rejected message, so nobody waits for its copy.

const MAX_PENDING_COUNT = 100_000;
const MAX_PENDING_BYTES = 64 << 20;
const ROUTING_WORK = 32;

/** `chargedBytes` is 0 if the previous rejection holds the same record, as in a fanout. */
type Rejection = { queue: Queue; store: QueueStore; message: Message; chargedBytes: number };

/** Of all queues, in order: the rejections that wait for a time slice, or for the one that caused them. */
const pending = new SequenceMap<Rejection>();
let nextKey = 0;
let pendingBytes = 0;
let isProcessing = false;
/** Exists while rejections wait for a later time slice. */
let drained: PromiseWithResolvers<void> | undefined;
let droppedCount = 0;

/** Dead-letters a copy of a message that `queue` has rejected. While that lags, `tracker` gets backpressure. */
export function deadLetterRejectedPublish(
  queue: Queue,
  store: QueueStore,
  message: Message,
  tracker: ConfirmTracker,
): void {
  const previous = pending.get(nextKey - 1)?.message;
  const chargedBytes = previous?.slab === message.slab && previous.offset === message.offset ? 0 : message.length;
  if (pending.size >= MAX_PENDING_COUNT || (chargedBytes > 0 && pendingBytes >= MAX_PENDING_BYTES))
    return dropRejection(queue);
  message.slab.retain();
  pendingBytes += chargedBytes;
  pending.push(nextKey++, { queue, store, message: readRecord(message.slab, message.offset), chargedBytes });
  if (!isProcessing && !drained) processPending();
  if (drained) tracker.applyBackpressure(drained.promise);
}

function dropRejection({ vhost, name }: Queue): void {
  if (droppedCount++ % MAX_PENDING_COUNT > 0) return;
  vhost.broker.log.warn(
    { vhost: vhost.name, queue: name, droppedCount },
    `a rejected publish is not dead-lettered: the limit of ${MAX_PENDING_COUNT} waiting copies or ${MAX_PENDING_BYTES} bytes is reached`,
  );
}

function processPending(): void {
  isProcessing = true;
  while (pending.size > 0 && spendWork(ROUTING_WORK)) {
    const { queue, store, message, chargedBytes } = pending.remove(pending.firstKey)!;
    try {
      if (!queue.vhost.broker.hasStopped) publishCopy(queue, message);
    } catch (error) {
      // Routing rejects a message that is past its limits.
      if (!(error instanceof AmqpError)) reportFault(store, error);
      else queue.vhost.broker.log.warn({ vhost: queue.vhost.name, queue: queue.name }, error.message);
    }
    pendingBytes -= chargedBytes;
    message.slab.release();
  }
  isProcessing = false;
  if (pending.size > 0) {
    drained ??= Promise.withResolvers();
    return deferWork(processPending);
  }
  drained?.resolve();
  drained = undefined;
}

function publishCopy(queue: Queue, rejected: Message): void {
  const deadLetter = routeNewDeadLetter(queue, rejected, 'maxlen');
  if (!deadLetter) return;
  const { message, targets } = deadLetter;
  spendWork(targets.length + (message.length >> 10));
  for (const target of targets) target.publish(message, new ConfirmTracker(false));
  message.slab.release();
}
