import type { MessageCounters } from '../../broker/counters.ts';
import { isReplyAddress } from '../../broker/direct-replies.ts';
import type { Route } from '../../broker/routing/route.ts';
import type { Message } from '../../message/message.ts';
import { Publisher } from '../../broker/publisher.ts';
import { ConfirmTracker } from '../../broker/confirm-tracker.ts';
import type { VhostSession } from '../../broker/session.ts';
import type { ReadFlowControl } from '../../net/read-flow-control.ts';
import type { ConfirmSequencer } from './confirm-sequencer.ts';
import type { ContentWriter } from './content-writer.ts';

/** The heap that a message needs in each queue, or in a transaction. */
export const BOOKKEEPING_BYTES = 128;

/** Passes one channel's publishes to the broker. Those of one read share a `ConfirmTracker`. */
export class ChannelPublisher {
  readonly publisher: Publisher;
  confirms: ConfirmSequencer | undefined = undefined;
  private tracker: ConfirmTracker | undefined = undefined;
  /** The bytes that the publishes since the last `applyBackpressure` add to the store. */
  private groupBytes = 0;
  private readonly session: VhostSession;
  private readonly writer: ContentWriter;
  private readonly readFlowControl: ReadFlowControl;
  private readonly counters: MessageCounters;

  constructor(
    session: VhostSession,
    writer: ContentWriter,
    readFlowControl: ReadFlowControl,
    counters: MessageCounters,
  ) {
    this.publisher = new Publisher(session);
    this.session = session;
    this.writer = writer;
    this.readFlowControl = readFlowControl;
    this.counters = counters;
  }

  get hasPublished(): boolean {
    return this.counters.published > 0;
  }

  /** Returns the number of queues that the message was routed to. */
  publish(message: Message, hasRouteHeaders: boolean, mandatory: boolean): number {
    const route = this.publisher.route(message, hasRouteHeaders);
    const { confirms } = this;
    // Clients attribute the ack after a basic.return to that message, so earlier acks are sent first if possible.
    if (mandatory && route.targets.length === 0) this.finishGroup();
    const tracker = (this.tracker ??= new ConfirmTracker(confirms !== undefined));
    // Counted afterwards, so that a publish which throws is never confirmed.
    if (confirms) tracker.tag = confirms.lastTag + 1;
    this.sendToTargets(route, message, hasRouteHeaders, mandatory, tracker);
    if (confirms) confirms.lastTag++;
    return route.targets.length;
  }

  sendToTargets(
    route: Route,
    message: Message,
    hasRouteHeaders: boolean,
    mandatory: boolean,
    tracker: ConfirmTracker,
  ): void {
    this.publisher.send(route, message, hasRouteHeaders, tracker);
    this.counters.published++;
    this.groupBytes += message.length + BOOKKEEPING_BYTES * route.targets.length;
    if (route.targets.length === 0) this.handleUnroutable(route, message, mandatory);
  }

  /** Ends the current group of publishes. */
  finishGroup(): void {
    const { tracker } = this;
    if (!tracker) return;
    this.tracker = undefined;
    this.confirms?.addGroup(tracker);
    this.applyBackpressure(tracker);
  }

  applyBackpressure({ backpressure }: ConfirmTracker): void {
    const storeBackpressure = this.session.broker.store.getBackpressure();
    if (storeBackpressure) this.readFlowControl.recordCongestedBytes(this.groupBytes, storeBackpressure);
    this.groupBytes = 0;
    if (backpressure) for (const queueBackpressure of backpressure) this.readFlowControl.pauseUntil(queueBackpressure);
  }

  private handleUnroutable({ exchange, routingKey }: Route, message: Message, mandatory: boolean): void {
    const isReturned = mandatory && !(exchange.name === '' && isReplyAddress(routingKey));
    const counter = isReturned ? 'returned' : 'dropped';
    this.counters[counter]++;
    this.session.broker.messageCounters[counter]++;
    if (isReturned) this.writer.writeReturn(message);
  }
}
