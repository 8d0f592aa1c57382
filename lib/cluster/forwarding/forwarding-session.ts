import type { Broker } from '../../broker/broker.ts';
import type { Message } from '../../message/message.ts';
import type { QueueEngine } from '../../broker/queue-engine.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { Quota } from '../../runtime/quota.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { clearChecksum } from '../../storage/record.ts';
import type { Store } from '../../storage/store.ts';
import type { Substream, SubstreamHandler } from '../transport/link.ts';
import { type RpcResponse, createRpcResponse } from '../transport/rpc.ts';
import { publishAll, type NackedIndexes } from '../queues/publish-batch.ts';
import { AsyncCondition } from '../../runtime/async-condition.ts';
import { ConsumerProxy, GetConsumerProxy } from './consumer-proxy.ts';
import type { LocalLeader } from '../queues/local-leader.ts';
import type { ForwardRequest, LeaderRequest, SessionOrigin, SettlementRange, ForwardResponse } from './messages.ts';

/** After this, the requests of a draining session that have no response are in doubt. */
const DRAIN_TIMEOUT_MS = 2000;

/** The leader-side session that executes the requests of one other node's clients. */
export class ForwardingSession implements SubstreamHandler<ForwardRequest> {
  readonly origin: SessionOrigin;
  private readonly leader: LocalLeader;
  private readonly engine: QueueEngine;
  private readonly substream: Substream<ForwardResponse>;
  private readonly store: Store;
  private readonly deliveryQuota: Quota;
  private readonly proxies = new Map<number, ConsumerProxy>();
  private lastProcessedRequest = 0;
  private responseCount = 0;
  /** Set while the session drains. Notified with each response. */
  private responded: AsyncCondition | undefined = undefined;
  private backpressureCount = 0;
  private isClosed = false;

  constructor(
    leader: LocalLeader,
    substream: Substream<ForwardResponse>,
    { store, memory }: Pick<Broker, 'store' | 'memory'>,
    origin: SessionOrigin,
  ) {
    this.origin = origin;
    this.leader = leader;
    this.engine = leader.engine;
    this.substream = substream;
    this.store = store;
    this.deliveryQuota = memory.deliveries;
  }

  receive(message: ForwardRequest, records: Message[]): void {
    if (this.leader.hasEnded) return;
    if (message.type === 'settle') return this.settle(message.settlements, undefined);
    if (message.type === 'room') return this.proxies.get(message.consumer)?.applyFlowUpdate(message);
    if (message.type === 'drain') return void this.drain();
    // A later version may send notifications of other types.
    if (this.responded || message.request === undefined) return;
    const request = (this.lastProcessedRequest = message.request);
    // The sender may have written a record's checksum for a local queue while half of that field was already sent.
    for (const record of records) clearChecksum(record);
    if (records.length > 0) this.substream.link.pauseWhileCongested(this.store.writeBackpressure);
    if (message.type === 'publish') return this.publish(request, records, message.requiresConfirm);
    void createRpcResponse(() => this.executeRequest(message, records)).then((response) => {
      // The response may contain stats, which the next report must replace.
      this.leader.lastReport = undefined;
      // The result of an engine that stopped midway is invalid. The sender retries on the next leader.
      const isStored = (message.type === 'commit' || message.type === 'settle safely') && !response.error;
      if (!this.leader.hasEnded || isStored) this.sendResponse(request, response);
    });
  }

  onClose(): void {
    this.isClosed = true;
    this.leader.forwardingSessions.delete(this);
    if (this.leader.hasEnded) return this.releaseDeliveries();
    this.leader.coordinator?.discardParts(this);
    const proxies = [...this.proxies.values()];
    for (const id of this.proxies.keys()) void this.cancel(id);
    for (const proxy of proxies) proxy.requeueAll();
  }

  end(): void {
    for (const proxy of this.proxies.values()) proxy.flush();
    this.substream.send({ type: 'end', taken: this.lastProcessedRequest });
    this.substream.close();
    if (this.leader.hasEnded) this.releaseDeliveries();
  }

  /** Ends the session while the leader continues. Its unacknowledged deliveries are requeued. */
  close(): void {
    if (this.isClosed) return;
    this.end();
    this.onClose();
  }

  /** Releases the quota of the unacknowledged deliveries. Call only after the engine has stopped. */
  private releaseDeliveries(): void {
    for (const proxy of this.proxies.values()) proxy.removeAllUnacked();
  }

  private async drain(): Promise<void> {
    // A commit that outlasts DRAIN_TIMEOUT_MS would be sent again.
    await this.leader.coordinator?.waitForPendingTransactions();
    this.responded = new AsyncCondition();
    await this.responded.waitUntil(() => this.responseCount === this.lastProcessedRequest, DRAIN_TIMEOUT_MS);
    this.close();
  }

  private sendResponse(request: number, response: RpcResponse): void {
    this.responseCount++;
    this.responded?.notifyAll();
    this.substream.send({ type: 'answer', request, ...response });
  }

  private publish(request: number, messages: Message[], requiresConfirm: boolean): void {
    if (this.store.diskBudget.isExhausted) return this.sendResponse(request, { output: 'all' satisfies NackedIndexes });
    const backpressure = publishAll(this.leader, messages, requiresConfirm, (output) =>
      this.sendResponse(request, { output }),
    );
    if (backpressure.length === 0) return;
    if (this.backpressureCount++ === 0) this.substream.send({ type: 'brake', isOn: true });
    void Promise.allSettled(backpressure).then(() => {
      if (--this.backpressureCount === 0) this.substream.send({ type: 'brake', isOn: false });
    });
  }

  private async executeRequest(
    request: Exclude<LeaderRequest, { type: 'publish' }>,
    records: Message[],
  ): Promise<unknown> {
    const { engine, substream, proxies, deliveryQuota } = this;
    switch (request.type) {
      case 'consume': {
        const proxy = new ConsumerProxy(request.consumer, request.terms, substream, engine, deliveryQuota);
        proxies.set(request.consumer, proxy);
        await engine.consume(proxy).catch((error: unknown) => {
          proxies.delete(request.consumer);
          throw error;
        });
        // Applied before the response, so that the consumer counts as ready once its client has consume-ok.
        return proxy.applyFlowUpdate(request.room);
      }
      case 'get':
        return this.get(
          request.consumer,
          new GetConsumerProxy(request.consumer, request.terms, substream, engine, deliveryQuota),
        );
      case 'cancel':
        return this.cancel(request.consumer);
      case 'ration':
        return proxies.get(request.consumer)?.useCreditGrant(request.count);
      case 'operate':
        return engine.runOperation(request.name, request.input as never);
      case 'standing':
        return proxies.has(request.consumer) && engine.isInactive?.(proxies.get(request.consumer)!);
      case 'commit':
        return this.leader.commit(records[0], request.isRetry);
      case 'stage':
        return this.leader.stagePart(records[0], this);
      case 'settle safely': {
        const tracker = new ConfirmTracker(true);
        this.settle(request.settlements, tracker);
        return tracker.waitUntilDurable();
      }
      default:
        throw new AmqpError(
          'NOT_IMPLEMENTED',
          `request type '${(request as LeaderRequest).type}' is not supported by this node`,
        );
    }
  }

  private async get(id: number, proxy: ConsumerProxy): Promise<unknown> {
    if (await this.engine.get(proxy)) this.proxies.set(id, proxy);
    if (this.isClosed || this.leader.hasEnded) proxy.requeueAll();
    proxy.flush();
    this.removeProxyIfDone(id, proxy);
    return this.engine.getStats();
  }

  private async cancel(id: number): Promise<void> {
    const proxy = this.proxies.get(id);
    if (!proxy?.isSubscribed) return;
    proxy.isSubscribed = false;
    proxy.flush();
    this.removeProxyIfDone(id, proxy);
    await this.engine.cancel(proxy);
  }

  private settle(settlements: SettlementRange[], tracker: ConfirmTracker | undefined): void {
    const settledProxies = new Map<number, ConsumerProxy>();
    for (const settlement of settlements) {
      const proxy = this.proxies.get(settlement.consumer);
      proxy?.settle(settlement, tracker);
      if (proxy) settledProxies.set(settlement.consumer, proxy);
    }
    for (const [id, proxy] of settledProxies) {
      proxy.wake();
      this.removeProxyIfDone(id, proxy);
    }
  }

  private removeProxyIfDone(id: number, proxy: ConsumerProxy): void {
    if (!proxy.isSubscribed && proxy.unacked.size === 0) this.proxies.delete(id);
  }
}
