import type { Field } from '../../message/field-table.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { getTransferKind } from '../../message/annotations.ts';
import type { Exchange } from '../../broker/routing/exchange.ts';
import {
  editMessage,
  getHeaderStrings,
  type Message,
  getRecentDeathCount,
  getRoutingKey,
} from '../../message/message.ts';
import type {
  OperationHandlers,
  OperationInput,
  OperationName,
  OperationOutput,
  QueueEngine,
  QueueStats,
} from '../../broker/queue-engine.ts';
import type { Attempt, RoutedMessage } from '../transfers/message-transfer.ts';
import { dispatchOperation } from '../common/operations.ts';
import type { Queue } from '../../broker/queue.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import { routeCopy } from '../transfers/route-copy.ts';

type HeaderEdits = Record<string, Field | null>;

/** The engine of an internal queue that defers the routing of messages. It has no consumers. */
export abstract class DeferredQueueEngine implements QueueEngine {
  protected readonly queue: Queue;
  protected readonly store: QueueStore;
  protected stopped = false;
  protected abstract readonly handlers: OperationHandlers;

  constructor(queue: Queue, store: QueueStore) {
    this.queue = queue;
    this.store = store;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    if (!this.stopped) this.accept(message, tracker);
    else if (!this.queue.isDeleted) tracker.nack();
  }

  async consume(): Promise<void> {}

  async cancel(): Promise<void> {}

  wake(): void {}

  async get(): Promise<boolean> {
    return false;
  }

  runOperation<Name extends OperationName>(name: Name, input: OperationInput<Name>): Promise<OperationOutput<Name>> {
    return dispatchOperation(this.queue, { inspect: () => this.getStats(), ...this.handlers }, name, input);
  }

  abstract getStats(): QueueStats;

  abstract reconfigure(): void;

  stop(): void {
    this.stopped = true;
  }

  protected abstract accept(message: Message, tracker: ConfirmTracker): void;

  /** Routes a deferred message by the current bindings, with the keys that `createDeferredTarget` stored. */
  protected routeReleasedMessage(
    deferredMessage: Message,
    exchange: Exchange | undefined,
    edits: HeaderEdits,
    { id, isRetry }: Attempt,
  ): RoutedMessage | undefined {
    if (!exchange) return undefined;
    const { vhost } = this.queue;
    const copyKeys = getHeaderStrings(deferredMessage, 'BCC');
    const message = editMessage(vhost.broker.store.arena, deferredMessage, {
      properties: { headers: { ...edits, BCC: null } },
      recentDeaths: getRecentDeathCount(deferredMessage),
      transfer: id || isRetry ? { kind: getTransferKind(deferredMessage) ?? 'publish', id, isRetry } : undefined,
    });
    const route = routeCopy(vhost, exchange, [getRoutingKey(deferredMessage), ...copyKeys], message);
    route.recordRelease();
    return { message, targets: route.targets };
  }
}
