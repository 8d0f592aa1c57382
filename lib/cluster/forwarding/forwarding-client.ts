import type { Message } from '../../message/message.ts';
import type { DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { GatherList } from '../../storage/io/gather-list.ts';
import { createGatherList } from '../transport/frames.ts';
import type { Substream } from '../transport/link.ts';
import { type RpcResponse, unwrapRpcResponse } from '../transport/rpc.ts';
import { createIterationScheduler } from '../../runtime/scheduler.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { PublishBatch, BATCH_BYTES, type NackedIndexes } from '../queues/publish-batch.ts';
import { LeaderChangedError } from '../queues/leader-handle.ts';
import type { ForwardRequest, LeaderNotification, LeaderRequest, SettlementRange } from './messages.ts';
import type { LeaderChannel } from './remote-consumer.ts';

const MAX_IN_FLIGHT_BYTES = 8 << 20;

/** Called with the response, or with the error if the session ends first. */
type ResponseCallback = (response: RpcResponse | LeaderChangedError) => void;

/** Sends requests to one queue's leader in order, batched per iteration, and tracks each until its response. */
export class ForwardingClient implements LeaderChannel {
  private readonly substream: Substream<ForwardRequest>;
  private readonly pendingRequests = new Map<number, PublishBatch | ResponseCallback>();
  private requestCount = 0;
  private batch: PublishBatch | undefined = undefined;
  private settlements: SettlementRange[] = [];
  private transactionTracker: ConfirmTracker | undefined = undefined;
  private inFlightBytes = 0;
  private hasLeaderBackpressure = false;
  private isClosed = false;
  private hasLostPublishes = false;
  private readonly backpressureEnded = new AsyncCondition();
  private readonly scheduleFlush = createIterationScheduler(() => this.flush());

  constructor(substream: Substream<ForwardRequest>) {
    this.substream = substream;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { link } = this.substream;
    const batch = this.batch ?? this.startBatch();
    batch.add(message, tracker);
    if (batch.bytes >= BATCH_BYTES) this.flush();
    if (this.hasBackpressure) tracker.applyBackpressure(this.backpressureEnded.wait());
    else if (link.isFull) tracker.applyBackpressure(link.drained.wait());
  }

  publishBatch(batch: PublishBatch): void {
    this.flush();
    this.sendBatch(batch);
  }

  settle(
    consumer: number,
    deliveryNumber: number,
    outcome: DeliveryOutcome,
    tracker: ConfirmTracker | undefined,
  ): void {
    if (this.isClosed) return;
    if (tracker !== this.transactionTracker) {
      this.flushSettlements();
      tracker?.addPending();
      this.transactionTracker = tracker;
    }
    const { settlements } = this;
    const last = settlements.length > 0 ? settlements[settlements.length - 1] : undefined;
    const canCoalesce = last?.consumer === consumer && last.outcome === outcome;
    if (canCoalesce && last.first + last.count === deliveryNumber) last.count++;
    else settlements.push({ consumer, first: deliveryNumber, count: 1, outcome });
    if (!last) this.scheduleFlush();
  }

  notify(notification: LeaderNotification): void {
    this.flush();
    this.substream.send(notification);
  }

  async call(request: LeaderRequest, records?: GatherList): Promise<unknown> {
    if (this.isClosed) {
      records?.release();
      throw new LeaderChangedError();
    }
    this.flush();
    const response = await new Promise<RpcResponse | LeaderChangedError>((resolve) =>
      this.send(request, resolve, records),
    );
    if (response instanceof LeaderChangedError) throw response;
    return unwrapRpcResponse(response);
  }

  handleResponse(request: number, response: RpcResponse): void {
    const pending = this.pendingRequests.get(request);
    this.pendingRequests.delete(request);
    if (!(pending instanceof PublishBatch)) return pending?.(response);
    this.inFlightBytes -= pending.bytes;
    if (!this.hasBackpressure) this.backpressureEnded.notifyAll();
    this.hasLostPublishes ||= response.output === 'all';
    pending.finish(response.output as NackedIndexes);
  }

  setBackpressure(isOn: boolean): void {
    this.hasLeaderBackpressure = isOn;
    if (!this.hasBackpressure) this.backpressureEnded.notifyAll();
  }

  /** Returns the publishes whose outcome is unknown, and those that can be sent to the next leader. */
  close(lastProcessedRequest = this.requestCount): { inDoubt: PublishBatch[]; unprocessed: PublishBatch[] } {
    const inDoubt: PublishBatch[] = [];
    const unprocessed: PublishBatch[] = [];
    this.flushSettlements();
    this.isClosed = true;
    this.substream.close();
    for (const [request, pending] of this.pendingRequests) {
      if (pending instanceof PublishBatch) (request > lastProcessedRequest ? unprocessed : inDoubt).push(pending);
      else pending(new LeaderChangedError(request <= lastProcessedRequest));
    }
    if (this.batch) unprocessed.push(this.batch);
    this.batch = undefined;
    this.pendingRequests.clear();
    this.backpressureEnded.notifyAll();
    // Later publishes would overtake a lost one when its publisher retries.
    if (this.hasLostPublishes || inDoubt.length > 0) return { inDoubt: [...inDoubt, ...unprocessed], unprocessed: [] };
    return { inDoubt, unprocessed };
  }

  private get hasBackpressure(): boolean {
    return this.hasLeaderBackpressure || this.inFlightBytes > MAX_IN_FLIGHT_BYTES;
  }

  private startBatch(): PublishBatch {
    this.scheduleFlush();
    return (this.batch = new PublishBatch());
  }

  /** Settlements are sent first: they may free the queue capacity that a publish needs. */
  private flush(): void {
    const { batch } = this;
    this.batch = undefined;
    this.flushSettlements();
    if (batch) this.sendBatch(batch);
  }

  private sendBatch(batch: PublishBatch): void {
    this.inFlightBytes += batch.bytes;
    this.send({ type: 'publish', requiresConfirm: batch.requiresConfirm }, batch, createGatherList(batch.messages));
  }

  private flushSettlements(): void {
    const { settlements, transactionTracker } = this;
    if (settlements.length === 0) return;
    this.settlements = [];
    this.transactionTracker = undefined;
    if (!transactionTracker) return this.substream.send({ type: 'settle', settlements });
    this.send({ type: 'settle safely', settlements }, (response) => {
      if (response instanceof LeaderChangedError || response.output !== true) transactionTracker.failed = true;
      transactionTracker.completePending();
    });
  }

  private send(request: LeaderRequest, pending: PublishBatch | ResponseCallback, records?: GatherList): void {
    this.pendingRequests.set(++this.requestCount, pending);
    this.substream.send({ ...request, request: this.requestCount }, records);
  }
}
