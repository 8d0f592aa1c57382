import { AmqpError } from '../../message/amqp-error.ts';
import { getStringValue } from '../../message/field-values.ts';
import type { Entry } from '../../storage/log/entry.ts';
import { NO_ATTRIBUTE } from '../../storage/log/log.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { shortString } from '../../broker/arguments.ts';
import { editMessage, type MessageEdits } from '../../message/message.ts';
import { getDeaths } from '../common/death-history.ts';
import type { OperationInput, OperationOutput } from '../../broker/queue-engine.ts';
import { MessageTransfer, type TransferRequest } from '../transfers/message-transfer.ts';
import type { SubQueue } from '../common/sub-queue.ts';
import { formatMessageId, MAX_BYTES_PER_REQUEST, selectMessages } from '../common/message-admin.ts';
import { waitUntilStored } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { DispatchTrigger } from './settlement-handler.ts';
import { type BatchDescriptor, BatchHistory, type MoveBatch } from './batch-history.ts';
import { isMarked, type TransferIdAllocator, writeMark } from '../transfers/transfer-marks.ts';

type Request = OperationInput<'relocate'>;
type SelectedMessage = { subQueue: SubQueue; entry: Entry; destination: Queue | undefined };

/**
 * Returns the destination queue and, for a redrive, the envelope that the message had when that queue last
 * dead-lettered it.
 */
function findDestination(
  { vhost }: Queue,
  { destination }: Pick<BatchDescriptor, 'destination'>,
  entry: Entry,
): { queue: Queue | undefined; edits: MessageEdits } {
  if (destination !== undefined) return { queue: vhost.queues.get(destination), edits: {} };
  const death = getDeaths(entry).at(0);
  const keys = death?.['routing-keys'];
  const toShortString = (text: string | undefined): string | undefined =>
    shortString.accepts(text ?? null) ? text : undefined;
  return {
    queue: vhost.queues.get(getStringValue(death?.queue) ?? ''),
    edits: {
      exchange: toShortString(getStringValue(death?.exchange)),
      routingKey: toShortString(keys?.type === 'A' ? getStringValue(keys.value[0]) : undefined),
    },
  };
}

/**
 * Runs the batches of delete, move and redrive jobs on the leader of their source queue. A batch reserves its messages
 * first, so neither a consumer nor another job can take them.
 */
export class MessageMover {
  private readonly queue: Queue;
  private readonly dispatcher: DispatchTrigger;
  private readonly store: QueueStore;
  private readonly transfer: MessageTransfer;
  private readonly history: BatchHistory;
  private isStopped = false;

  constructor(queue: Queue, dispatcher: DispatchTrigger, ids: TransferIdAllocator) {
    this.queue = queue;
    this.dispatcher = dispatcher;
    this.store = dispatcher.subQueues.store;
    this.transfer = new MessageTransfer(queue.vhost.broker.store, this.store, () => {}, ids);
    this.history = new BatchHistory(queue, this.store);
  }

  async runBatch(request: Request): Promise<OperationOutput<'relocate'>> {
    await this.history.load();
    const batch = this.history.find(request.batchId) ?? (await this.startBatch(request));
    await batch.completion.promise;
    this.throwIfStopped();
    await waitUntilStored(this.queue, this.store);
    return batch.result;
  }

  /** Continues the moves of messages that an earlier engine marked. The caller has reserved them. */
  async resume(messages: readonly { subQueue: SubQueue; entry: Entry }[]): Promise<void> {
    await this.history.load();
    if (this.isStopped) return;
    const membersById = this.history.indexMembers();
    for (const { subQueue, entry } of messages) {
      const member = membersById.get(formatMessageId(subQueue.log, entry));
      if (member)
        this.transfer.addInherited(this.createTransferRequest(member.batch, subQueue, entry, member.deliveryCount));
      else this.returnToQueue(subQueue, entry, 0);
    }
  }

  stop(): void {
    this.isStopped = true;
    this.transfer.stop();
    this.history.stop();
  }

  private async startBatch(request: Request): Promise<MoveBatch> {
    const { store, dispatcher } = this;
    const isDelete = request.action === 'delete';
    const destination = request.action === 'move' ? request.queue : undefined;
    if (!isDelete && this.queue.vhost.broker.store.diskBudget.isExhausted) {
      throw new AmqpError('RESOURCE_ERROR', `cannot ${request.action} messages: free disk space is too low`);
    }
    const selected = await dispatcher.withDispatchSuspended(() => this.reserveMessages(request, destination));
    const usableQueues = await this.findUsableDestinations(selected, request.user);
    this.throwIfStopped();
    const isIncluded = (message: SelectedMessage): boolean => isDelete || usableQueues.has(message.destination!);
    const included = selected.filter(isIncluded);
    for (const message of selected) if (!isIncluded(message)) message.subQueue.unreserve(message.entry);
    dispatcher.scheduleDispatch();
    const deliveryCounts = included.map(({ subQueue, entry }) => subQueue.log.attributes?.get(entry.sequence) ?? 0);
    const last = selected.at(-1);
    const batch = this.history.add({
      batchId: request.batchId,
      destination,
      messages: isDelete
        ? []
        : included.map(({ subQueue, entry }, index) => [formatMessageId(subQueue.log, entry), deliveryCounts[index]]),
      includedCount: included.length,
      excludedCount: selected.length - included.length,
      lastId: last && formatMessageId(last.subQueue.log, last.entry),
    });
    // It keeps the batch open while messages that finish at once are still being added.
    batch.addPending();
    if (!isDelete) {
      const transferRequests = included.map(({ subQueue, entry }, index) =>
        this.createTransferRequest(batch, subQueue, entry, deliveryCounts[index]),
      );
      for (const transferRequest of transferRequests) this.transfer.add(transferRequest);
    } else {
      // A removal could reach the next leader without the batch's record, which would then count too few.
      if (store.durability.isReplicated) await this.markDeleted(included);
      for (const { subQueue, entry } of included) subQueue.remove(entry);
    }
    batch.completePending();
    return batch;
  }

  private async reserveMessages(request: Request, destinationName: string | undefined): Promise<SelectedMessage[]> {
    const selected: SelectedMessage[] = [];
    let bytes = 0;
    await selectMessages(this.dispatcher.subQueues.all, request, (subQueue, entry) => {
      if (this.isStopped) return false;
      const isDelete = request.action === 'delete';
      const destination = isDelete
        ? undefined
        : findDestination(this.queue, { destination: destinationName }, entry).queue;
      subQueue.reserve(entry);
      selected.push({ subQueue, entry, destination });
      if (destination) bytes += entry.length;
      return selected.length < request.limit && bytes < MAX_BYTES_PER_REQUEST;
    });
    return selected;
  }

  /** A message that is sent to a queue without a leader stays reserved until that queue is back, so none is sent. */
  private async findUsableDestinations(selected: SelectedMessage[], user: string | undefined): Promise<Set<Queue>> {
    const { name: vhostName, broker } = this.queue.vhost;
    const queues = [...new Set(selected.flatMap(({ destination }) => destination ?? []))].filter(
      ({ name }) => user === undefined || broker.userStore.allows(user, vhostName, 'write', name),
    );
    const results = await Promise.allSettled(
      queues.map(({ engine }) => engine.runOperation('inspect', { use: false })),
    );
    return new Set(queues.filter((_queue, index) => results[index].status === 'fulfilled'));
  }

  private async markDeleted(messages: SelectedMessage[]): Promise<void> {
    for (const { subQueue, entry } of messages) writeMark(subQueue.log, entry, 'local');
    await waitUntilStored(this.queue, this.store);
    this.throwIfStopped();
  }

  private createTransferRequest(
    batch: MoveBatch,
    subQueue: SubQueue,
    entry: Entry,
    deliveryCount: number,
  ): TransferRequest {
    const skip = (): void => {
      this.returnToQueue(subQueue, entry, deliveryCount);
      batch.recordSkip();
      batch.completePending();
    };
    batch.addPending();
    return {
      log: subQueue.log,
      entry,
      cause: 'move',
      route: (stored, { id, isRetry }) => {
        const { queue, edits } = findDestination(this.queue, batch.descriptor, stored);
        if (!queue) return undefined;
        const { arena } = queue.vhost.broker.store;
        const message = editMessage(arena, stored, { ...edits, transfer: { kind: 'move', id, isRetry } });
        return { message, targets: [queue] };
      },
      removeSource: () => {
        subQueue.remove(entry);
        batch.completePending();
      },
      onUnroutable: skip,
      onNack: skip,
    };
  }

  /** A mark replaces the attribute with the message's delivery count, so `deliveryCount` restores that. */
  private returnToQueue(subQueue: SubQueue, entry: Entry, deliveryCount: number): void {
    const { log } = subQueue;
    if (isMarked(log, entry.sequence)) log.setAttribute(entry.sequence, deliveryCount || NO_ATTRIBUTE, entry.durable);
    subQueue.unreserve(entry);
    this.dispatcher.scheduleDispatch();
  }

  private throwIfStopped(): void {
    if (this.isStopped)
      throw new AmqpError('RESOURCE_ERROR', `${this.queue.resourceDescription} stopped during the operation`);
  }
}
