import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import { isReplyAddress } from '../direct-replies.ts';
import { getDelayMs } from './delay-header.ts';
import { createDeferredTarget } from './deferred-target.ts';
import { DELAYED_TYPE, getDeferredQueueName } from './deferred-names.ts';
import type { Message } from '../../message/message.ts';
import type { Queue } from '../queue.ts';
import type { ConfirmTracker, PublishTarget } from '../confirm-tracker.ts';
import type { Vhost } from '../vhost.ts';
import { type Binding, Exchange } from './exchange.ts';
import { routingBudget } from './routing-budget.ts';

let traversalCount = 0;

/** Called with the result of each visited exchange; for the route tester. */
export type RouteTracer = (exchange: Exchange, matched: readonly Binding[], alternate: Exchange | undefined) => void;

/** Where a message goes from an exchange: each target once, however many paths lead there. */
export class Route {
  readonly exchange: Exchange;
  readonly routingKey: string;
  readonly targets: PublishTarget[] = [];
  /** Whether another message with the same key may go elsewhere. */
  dependsOnMessage = false;
  /** Whether a delayed exchange is on the way. */
  mayDelay = false;
  /** The number of targets that only defer the message. */
  private deferredTargetCount = 0;
  /** The first exchange and all that were reached from it. */
  private readonly visitedExchanges: Exchange[];
  private readonly traversalId = ++traversalCount;

  constructor(vhost: Vhost, exchange: Exchange, routingKeys: readonly string[], message: Message, trace?: RouteTracer) {
    this.exchange = exchange;
    this.routingKey = routingKeys[0];
    this.visitedExchanges = [exchange];
    pinHiddenClass(this);
    exchange.lastTraversalId = this.traversalId;
    const distinctKeys = routingKeys.length > 1 ? [...new Set(routingKeys)] : routingKeys;
    routingBudget.beginMessage();
    for (const current of this.visitedExchanges) {
      // The route tester shows where a delayed message goes in the end.
      if (
        current.definition.type === DELAYED_TYPE &&
        !trace &&
        this.deferIfDelayed(vhost, current, routingKeys, message)
      )
        continue;
      const matched: Binding[] = [];
      if (current.name === '') for (const key of distinctKeys) this.addByName(vhost, key);
      else current.router.match(distinctKeys, message, matched);
      routingBudget.consumeSteps(distinctKeys.length + matched.length);
      this.dependsOnMessage ||= current.router.readsMessage;
      const alternateName = matched.length === 0 ? current.alternate : undefined;
      const alternate = alternateName === undefined ? undefined : vhost.exchanges.get(alternateName);
      for (const { destination } of matched) this.addDestination(destination);
      if (alternate) this.addDestination(alternate);
      trace?.(current, matched, alternate);
    }
  }

  /** The number of targets and exchanges that it refers to. */
  get referenceCount(): number {
    return this.targets.length + this.visitedExchanges.length;
  }

  /** Replaces all targets by `deferredTarget`. */
  divertTo(deferredTarget: PublishTarget): void {
    this.targets.splice(0, Infinity, deferredTarget);
    this.visitedExchanges.length = this.deferredTargetCount = 1;
  }

  publish(message: Message, tracker: ConfirmTracker): void {
    const { targets } = this;
    this.recordMessage();
    for (let index = 0; index < targets.length; index++) targets[index].publish(message, tracker);
  }

  /** Adds one message to the counters of the visited exchanges. */
  recordMessage(): void {
    const { targets, visitedExchanges } = this;
    for (let index = 0; index < visitedExchanges.length; index++) {
      visitedExchanges[index].messagesIn++;
      visitedExchanges[index].messagesOut += targets.length - this.deferredTargetCount;
    }
  }

  /** For a deferred message, which the first exchange counted when it was published. */
  recordRelease(): void {
    this.recordMessage();
    this.exchange.messagesIn--;
  }

  private deferIfDelayed(vhost: Vhost, exchange: Exchange, routingKeys: readonly string[], message: Message): boolean {
    this.mayDelay = this.dependsOnMessage = true;
    const deferredTarget = vhost.internalQueues.get(getDeferredQueueName(exchange.name));
    if (!deferredTarget || !(getDelayMs(message) > 0)) return false;
    this.targets.push(createDeferredTarget(deferredTarget, routingKeys));
    this.deferredTargetCount++;
    return true;
  }

  private addDestination(destination: Queue | Exchange): void {
    if (destination.lastTraversalId === this.traversalId) return;
    destination.lastTraversalId = this.traversalId;
    if (destination instanceof Exchange) this.visitedExchanges.push(destination);
    else this.targets.push(destination);
  }

  private addByName(vhost: Vhost, name: string): void {
    const queue = vhost.queues.get(name);
    if (queue) return this.addDestination(queue);
    if (!isReplyAddress(name)) return;
    this.dependsOnMessage = true;
    const requester = vhost.broker.replies.findTarget(vhost.name, name);
    if (requester && !this.targets.includes(requester)) this.targets.push(requester);
  }
}
