import type { Broker } from '../../broker/broker.ts';
import { InboundAccount } from '../../runtime/inbound-budget.ts';
import type { QuotaWaiter } from '../../runtime/quota.ts';
import type { MemoryHolder } from '../../runtime/stall-detector.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { Method } from './methods.ts';

/** Smaller messages are covered by the disk alarm and by the store's backpressure. */
export const MIN_DISK_RESERVATION_BYTES = 1 << 20;
/** The progress of smaller messages is not tracked. */
const MIN_TRACKED_BYTES = 64 << 10;
const PROBE_INTERVAL_MS = 1000;

/** The memory and disk space reserved for a message, or a large frame, that is being received. */
export class MessageReservation {
  /** 0 while nothing is admitted. */
  bytes = 0;
  unfilledBytes = 0;
}

export interface AdmissionOwner {
  readonly isThrottled: boolean;
  sendBlockedNotice(notice: Method): void;
  sendHeartbeat(): void;
  /** Closes whatever holds a reservation or uncommitted publishes. */
  closeReservationHolders(error: AmqpError): void;
}

type ReservationRequest = { bytes: number; resume: () => void };

/** Admits a connection's messages at their content headers, against the alarms and the budgets of memory and disk. */
export class PublishAdmission implements QuotaWaiter, MemoryHolder {
  readonly account: InboundAccount;
  hasAlarm = false;
  private requests: Map<MessageReservation, ReservationRequest> | undefined = undefined;
  private scarceResource: 'memory' | 'disk' = 'memory';
  private isNoticeSent = false;
  private probeTimer: NodeJS.Timeout | undefined = undefined;
  private readonly broker: Broker;
  private readonly owner: AdmissionOwner;

  constructor(broker: Broker, owner: AdmissionOwner) {
    this.broker = broker;
    this.owner = owner;
    this.account = new InboundAccount(broker.memory.inbound);
  }

  get isBlocked(): boolean {
    return this.requests !== undefined;
  }

  get heldBytes(): number {
    return this.account.reservedBytes;
  }

  get progressBytes(): number {
    return this.account.reservedBytes - this.account.unfilledBytes;
  }

  get state(): MemoryHolder['state'] {
    if (!this.isBlocked) return this.owner.isThrottled ? 'throttled' : 'running';
    const needsMemory = this.hasAlarm ? this.broker.memory.isLow : this.scarceResource === 'memory';
    return needsMemory ? 'waiting' : 'throttled';
  }

  get isExclusive(): boolean {
    return this.account.budget.overQuotaAccount === this.account;
  }

  /** Returns false if the message must wait, and throws if it can never be admitted. */
  tryReserve(reservation: MessageReservation, bytes: number): boolean {
    if (this.hasAlarm) return false;
    const { account } = this;
    if (this.exceedsAccountLimit(bytes)) throw this.createLimitError(bytes);
    if (!(bytes < MIN_DISK_RESERVATION_BYTES ? this.admitToMemory(bytes) : this.admitToDiskAndMemory(bytes)))
      return false;
    account.reserve(bytes);
    reservation.bytes = bytes;
    if (bytes >= MIN_TRACKED_BYTES) account.addUnfilledBytes((reservation.unfilledBytes = bytes));
    return true;
  }

  /** For a message that `tryReserve` denied. Resolves once it is reserved, or `tryReserve` must be called again. */
  waitForReservation(reservation: MessageReservation, bytes: number): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    (this.requests ??= new Map()).set(reservation, { bytes, resume: resolve });
    this.probeTimer ??= setInterval(() => this.probeClient(), PROBE_INTERVAL_MS);
    this.updateBlockedState();
    return promise;
  }

  recordReceivedBytes(reservation: MessageReservation, bytes: number): void {
    reservation.unfilledBytes -= bytes;
    this.account.addUnfilledBytes(-bytes);
  }

  /** The message was routed, added to a transaction or discarded. */
  release(reservation: MessageReservation): void {
    const { bytes, unfilledBytes } = reservation;
    if (unfilledBytes > 0) this.recordReceivedBytes(reservation, unfilledBytes);
    if (bytes >= MIN_DISK_RESERVATION_BYTES) this.broker.store.diskBudget.release(bytes);
    this.account.release(bytes);
    reservation.bytes = 0;
  }

  /** The channel has closed. */
  cancel(reservation: MessageReservation): void {
    this.release(reservation);
    this.requests?.get(reservation)?.resume();
    if (this.requests?.delete(reservation)) this.updateBlockedState();
  }

  onAlarmsChanged(): void {
    this.hasAlarm = this.broker.alarms.length > 0;
    this.retry();
  }

  retry(): void {
    const { requests } = this;
    if (!requests) return;
    for (const [reservation, { bytes, resume }] of requests) {
      if (this.hasAlarm || !(this.exceedsAccountLimit(bytes) || this.tryReserve(reservation, bytes))) continue;
      requests.delete(reservation);
      resume();
    }
    this.updateBlockedState();
  }

  evict(): void {
    const detail =
      `the node is low on memory, and this connection's unfinished messages and transactions ` +
      `hold ${this.heldBytes} bytes without making progress`;
    this.owner.closeReservationHolders(new AmqpError('PRECONDITION_FAILED', detail));
  }

  private exceedsAccountLimit(bytes: number): boolean {
    return this.account.reservedBytes + bytes > this.account.budget.maxAccountBytes;
  }

  private createLimitError(bytes: number): AmqpError {
    const { reservedBytes, budget } = this.account;
    return new AmqpError(
      'PRECONDITION_FAILED',
      `this connection's unfinished messages and transactions would take ${reservedBytes + bytes} bytes; ` +
        `the limit is ${budget.maxAccountBytes}, two thirds of memory-limit`,
    );
  }

  private admitToMemory(bytes: number): boolean {
    if (this.account.requestAdmission(bytes)) return true;
    this.scarceResource = 'memory';
    return false;
  }

  private admitToDiskAndMemory(bytes: number): boolean {
    const { diskBudget } = this.broker.store;
    if (!diskBudget.tryReserve(bytes)) {
      this.scarceResource = 'disk';
      return false;
    }
    if (this.admitToMemory(bytes)) return true;
    diskBudget.release(bytes);
    return false;
  }

  private updateBlockedState(): void {
    const { waiters } = this.account.budget.quota;
    const isBlocked = this.requests!.size > 0;
    if (isBlocked && !this.hasAlarm) waiters.add(this);
    else waiters.delete(this);
    if (isBlocked) return this.hasAlarm ? this.sendBlockedNotice() : undefined;
    clearInterval(this.probeTimer);
    this.requests = this.probeTimer = undefined;
    if (this.isNoticeSent) this.owner.sendBlockedNotice({ name: 'connection.unblocked' });
    this.isNoticeSent = false;
  }

  private sendBlockedNotice(): void {
    if (this.isNoticeSent) return;
    this.isNoticeSent = true;
    const resources = this.hasAlarm ? this.broker.alarms.join(' & ') : this.scarceResource;
    this.owner.sendBlockedNotice({ name: 'connection.blocked', reason: `low on ${resources}` });
  }

  /**
   * EOF is queued behind unread frames, so only a failed write shows that a blocked client has disconnected. A wait for
   * a budget is reported to the client only at this point, since most are short.
   */
  private probeClient(): void {
    this.sendBlockedNotice();
    this.owner.sendHeartbeat();
  }
}
