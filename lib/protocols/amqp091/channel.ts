import type { ClientChannel } from '../../broker/clients.ts';
import { MessageCounters } from '../../broker/counters.ts';
import { routingBudget } from '../../broker/routing/routing-budget.ts';
import type { Message } from '../../message/message.ts';
import type { DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { VhostSession } from '../../broker/session.ts';
import type { Slab } from '../../memory/slab.ts';
import { pinHiddenClass } from '../../memory/hidden-class-pins.ts';
import { createTruncatedError } from '../../message/byte-reader.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import { BODY_FRAME, type FrameHandler, HEADER_FRAME, METHOD_FRAME } from './frames.ts';
import { createCloseMethod, decodeMethod, type Method, readMethodId, getMethodId } from './methods.ts';
import { spendWork } from '../../runtime/work-scheduler.ts';
import { PendingFrameBuffer } from './pending-frames.ts';
import { handleChannelMethod } from './channel-methods.ts';
import type { Connection } from './connection.ts';
import { ChannelConsumers } from './channel-consumers.ts';
import { ContentWriter } from './content-writer.ts';
import { MessageAssembler } from './message-assembler.ts';
import { checkReplyAddressFits } from './oversized-headers.ts';
import { MessageReservation } from './publish-admission.ts';
import { ChannelPublisher } from './channel-publisher.ts';
import type { Subscription } from './subscription.ts';
import type { Transaction } from './transaction.ts';
import { UnackedDeliveries } from './unacked-deliveries.ts';

const PUBLISH = getMethodId('basic.publish');
const ACK = getMethodId('basic.ack');
const NACK = getMethodId('basic.nack');
const REJECT = getMethodId('basic.reject');
const CLOSE = getMethodId('channel.close');
const CLOSE_OK = getMethodId('channel.close-ok');
const ACK_BYTES = 13;

/** A message up to this size needs no reservation, unless a transaction keeps it: `CHANNEL_BYTES` covers it. */
const MAX_UNRESERVED_BYTES = 1280;
/** The estimated memory of a channel. */
export const CHANNEL_BYTES = 4 << 10;
/** Cheaper frames are not counted against the time slice: the bytes that one iteration reads bound their work. */
const MAX_UNCOUNTED_TARGETS = 10;
const MAX_UNCOUNTED_ROUTING_STEPS = 64;
const MAX_UNCOUNTED_ACKS = 256;
/** A method's cost is unknown, so this makes the scheduler read the clock after every few methods. */
const METHOD_UNITS = 64;
const ROUTING_STEPS_PER_UNIT = 8;

const FRAME_NAMES: Record<number, string> = {
  [METHOD_FRAME]: 'method',
  [HEADER_FRAME]: 'content header',
  [BODY_FRAME]: 'content body',
};

/** Handles one channel's frames in order, and its lifecycle. */
export class Channel implements ClientChannel, FrameHandler {
  readonly number: number;
  readonly connection: Connection;
  readonly session: VhostSession;
  readonly messageCounters = new MessageCounters();
  readonly writer: ContentWriter;
  readonly unacked: UnackedDeliveries;
  readonly channelPublisher: ChannelPublisher;
  readonly channelConsumers: ChannelConsumers;
  readonly pendingFrames: PendingFrameBuffer;
  transaction: Transaction | undefined = undefined;
  lastDeclaredQueue: string | undefined = undefined;
  private readonly assembler: MessageAssembler;
  private readonly reservation = new MessageReservation();
  /** Set once the channel has released its resources, and resolved when the release has taken effect. */
  private releasePromise: Promise<void> | undefined = undefined;
  private hasUnfinishedFrames = false;
  /** Defined while an asynchronous method is in progress. */
  private deferredNotices: Method[] | undefined = undefined;

  constructor(connection: Connection, session: VhostSession, number: number) {
    const { broker } = session;
    this.number = number;
    this.connection = connection;
    this.session = session;
    this.writer = new ContentWriter(connection.output, number, connection.login.frameMax, () =>
      broker.log.warn(
        { connection: connection.name, channel: number, frameMax: connection.login.frameMax },
        'omitted headers that the broker adds, such as x-death, from a delivery whose content header exceeds frame-max',
      ),
    );
    this.unacked = new UnackedDeliveries(this.messageCounters, broker.messageCounters, broker.memory.deliveries);
    this.channelPublisher = new ChannelPublisher(
      session,
      this.writer,
      connection.readFlowControl,
      this.messageCounters,
    );
    this.channelConsumers = new ChannelConsumers(this);
    this.pendingFrames = new PendingFrameBuffer(this, connection);
    this.assembler = new MessageAssembler(broker.store.arena, connection.config.maxMessageBytes);
    broker.churn.channelsOpened++;
    pinHiddenClass(this);
  }

  get mode(): ClientChannel['mode'] {
    return this.transaction ? 'transactional' : this.channelPublisher.confirms ? 'confirm' : 'plain';
  }

  get prefetch(): number {
    return this.channelConsumers.prefetch;
  }

  get globalPrefetch(): number {
    return this.unacked.sharedPrefetch;
  }

  get unacknowledged(): number {
    return this.unacked.size;
  }

  get unconfirmed(): number {
    return this.channelPublisher.confirms?.unconfirmedCount ?? 0;
  }

  get uncommitted(): number {
    return this.transaction?.size ?? 0;
  }

  get hasPendingPublishes(): boolean {
    return this.reservation.bytes > 0 || this.uncommitted > 0;
  }

  get consumers(): ReadonlyMap<string, Subscription> {
    return this.channelConsumers.subscriptions;
  }

  onFrame(type: number, _channel: number, input: Slab, start: number, end: number): void {
    if (this.releasePromise) return this.onFrameWhileClosing(type, input, start, end);
    if (this.pendingFrames.isBuffering) return this.pendingFrames.push(type, this.number, input, start, end);
    if (!this.hasUnfinishedFrames) {
      this.hasUnfinishedFrames = true;
      this.connection.unfinishedChannels.push(this);
    }
    const { assembler } = this;
    const methodId = type === METHOD_FRAME ? readMethodId(input, start, end) : PUBLISH;
    try {
      if (type !== assembler.expectedFrameType) throw createUnexpectedFrameError(assembler.expectedFrameType, type);
      if (type === METHOD_FRAME) return this.onMethod(methodId, input, start, end);
      const message = type === BODY_FRAME ? this.readBody(input, start, end) : this.readHeader(input, start, end);
      if (message) this.publish(message);
    } catch (error) {
      this.fail(error, methodId);
    }
  }

  /** Runs the work that is batched over all frames of one socket read. */
  finishFrames(): void {
    this.hasUnfinishedFrames = false;
    this.assembler.detachPartialMessage();
    this.channelPublisher.finishGroup();
    this.unacked.wakeConsumers();
  }

  /** Handles an ack, nack or reject. In a transaction it takes effect at the commit. */
  acknowledge(tag: number, multiple: boolean, outcome: DeliveryOutcome): void {
    const { unacked, transaction } = this;
    if (transaction) return transaction.acknowledge(tag, multiple, outcome);
    const sizeBefore = unacked.size;
    const settlement = unacked.acknowledge(tag, multiple, outcome);
    if (settlement) this.pendingFrames.bufferUntil(settlement.catch((error: unknown) => this.fail(error, 0)));
    else if (sizeBefore - unacked.size > MAX_UNCOUNTED_ACKS) this.countWork(sizeBefore - unacked.size);
  }

  sendMethod(method: Method): void {
    if (!this.releasePromise) this.connection.output.sendMethod(this.number, method);
  }

  /** For a notice that the method in progress may have caused, and that must not overtake its reply. */
  sendAfterReply(notice: Method): void {
    if (this.deferredNotices) this.deferredNotices.push(notice);
    else this.sendMethod(notice);
  }

  /** Closes the channel, or the connection if the error is of that kind. */
  fail(error: unknown, methodId: number): void {
    if (this.releasePromise) return;
    if (!(error instanceof AmqpError) || error.closesConnection) return this.connection.fail(error, methodId);
    const { connection, number } = this;
    this.session.broker.log.info({ connection: connection.name, channel: number }, error.message);
    void this.release();
    connection.output.sendMethod(number, createCloseMethod('channel.close', error, methodId));
  }

  async handleChannelClose(): Promise<void> {
    await this.release();
    this.connection.removeChannel(this);
    this.connection.sendIfOpen(this.number, { name: 'channel.close-ok' });
  }

  /** Cancels the consumers and requeues their deliveries. Nothing is sent on the channel afterwards. */
  release(): Promise<void> {
    if (this.releasePromise) return this.releasePromise;
    this.channelPublisher.finishGroup();
    this.channelPublisher.confirms?.stop();
    this.assembler.discard();
    this.connection.admission.cancel(this.reservation);
    this.connection.addConsumerBytes(-CHANNEL_BYTES);
    this.transaction?.close();
    this.releasePromise = this.channelConsumers.stop().catch((error: unknown) => this.connection.fail(error, 0));
    this.session.broker.churn.channelsClosed++;
    return this.releasePromise;
  }

  private onMethod(methodId: number, input: Slab, start: number, end: number): void {
    if (methodId === PUBLISH) {
      this.assembler.readPublish(input, start, end);
    } else if (methodId === ACK) {
      const { view } = input;
      if (end - start !== ACK_BYTES) throw createTruncatedError();
      const high = view.getUint32(start + 4);
      // Without the product it stays a small integer, which V8 need not box.
      const tag = high === 0 ? view.getUint32(start + 8) : high * 2 ** 32 + view.getUint32(start + 8);
      this.acknowledge(tag, (view.getUint8(start + 12) & 1) === 1, 'ack');
    } else {
      this.executeMethod(decodeMethod(input.bytes, start, end), methodId);
      if (methodId !== NACK && methodId !== REJECT) this.countWork(METHOD_UNITS);
    }
  }

  private readHeader(input: Slab, start: number, end: number): Message | undefined {
    const { assembler, connection } = this;
    const bytes = assembler.checkHeader(input, start, end);
    const needsReservation =
      bytes > MAX_UNRESERVED_BYTES || this.transaction !== undefined || connection.admission.hasAlarm;
    if (needsReservation && !this.reserveMessage(bytes, input, start, end)) return undefined;
    return assembler.readHeader(input, start, end, connection.readTime);
  }

  /** Until the message is admitted the channel buffers frames from its header frame on, which is replayed later. */
  private reserveMessage(bytes: number, input: Slab, start: number, end: number): boolean {
    const { reservation, pendingFrames } = this;
    const { admission } = this.connection;
    if (reservation.bytes > 0 || admission.tryReserve(reservation, bytes)) return true;
    pendingFrames.bufferUntil(admission.waitForReservation(reservation, bytes));
    pendingFrames.unshift(HEADER_FRAME, this.number, input, start, end);
    return false;
  }

  private readBody(input: Slab, start: number, end: number): Message | undefined {
    const { reservation, connection } = this;
    const message = this.assembler.readBody(input, start, end, connection.readTime);
    if (reservation.unfilledBytes > 0) connection.admission.recordReceivedBytes(reservation, end - start);
    return message;
  }

  private publish(message: Message): void {
    const { hasRouteHeaders, mandatory } = this.assembler;
    const { replyAddress } = this.channelPublisher.publisher;
    const stepsBefore = routingBudget.totalStepCount;
    let targetCount = 0;
    try {
      if (replyAddress !== undefined) checkReplyAddressFits(message, replyAddress, this.connection.config.frameMax);
      if (this.transaction) this.transaction.publish(message, hasRouteHeaders, mandatory);
      else targetCount = this.channelPublisher.publish(message, hasRouteHeaders, mandatory);
    } finally {
      message.slab.release();
      if (this.reservation.bytes > 0) this.connection.admission.release(this.reservation);
      const stepCount = routingBudget.totalStepCount - stepsBefore;
      if (targetCount > MAX_UNCOUNTED_TARGETS || stepCount > MAX_UNCOUNTED_ROUTING_STEPS) {
        this.countWork(targetCount + Math.ceil(stepCount / ROUTING_STEPS_PER_UNIT), true);
      }
    }
  }

  /**
   * Once the time slice has expired, buffers later frames until the next slice or, after a publish, until the store's
   * backpressure ends.
   */
  private countWork(units: number, isPublish = false): void {
    if (spendWork(units)) return;
    const pendingFrames = this.pendingFrames.isReplaying ? this.pendingFrames : this.connection.prepareToBufferFrames();
    if (pendingFrames.isBuffering) return;
    const backpressure = isPublish ? this.session.broker.store.getBackpressure() : undefined;
    if (backpressure) pendingFrames.bufferUntil(backpressure);
    else pendingFrames.bufferUntilNextSlice();
  }

  private executeMethod(method: Method, methodId: number): void {
    if (methodId !== NACK && methodId !== REJECT) {
      // The client expects this method to see the effects of all that it sent before.
      this.channelPublisher.finishGroup();
      this.unacked.wakeConsumers();
    }
    const sendReply = (reply: Method | void): void => {
      if (reply && !('noWait' in method && method.noWait)) this.sendMethod(reply);
    };
    const reply = handleChannelMethod(this, method);
    if (!(reply instanceof Promise)) return sendReply(reply);
    const notices: Method[] = (this.deferredNotices = []);
    const finishMethod = (result: Method | void): void => {
      this.deferredNotices = undefined;
      sendReply(result);
      for (const notice of notices) this.sendMethod(notice);
    };
    this.pendingFrames.bufferUntil(reply.then(finishMethod).catch((error: unknown) => this.fail(error, methodId)));
  }

  private onFrameWhileClosing(type: number, input: Slab, start: number, end: number): void {
    const methodId = type === METHOD_FRAME ? readMethodId(input, start, end) : 0;
    if (methodId === CLOSE) this.connection.sendIfOpen(this.number, { name: 'channel.close-ok' });
    else if (methodId === CLOSE_OK) this.connection.removeChannel(this);
  }
}

function createUnexpectedFrameError(expected: number, type: number): AmqpError {
  return new AmqpError('UNEXPECTED_FRAME', `expected ${FRAME_NAMES[expected]}, got ${FRAME_NAMES[type]} instead`);
}
