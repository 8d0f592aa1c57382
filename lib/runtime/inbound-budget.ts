import { Quota } from './quota.ts';

/** About what a connection costs anyway. It lets small messages pass whatever other clients hold. */
const GUARANTEED_BYTES = 16 << 10;
const LARGE_ACCOUNT_BYTES = 1 << 20;

/** Returns whether `bytes` can be allocated without taking the resident memory past its ceiling. */
type HeadroomCheck = (bytes: number) => boolean;

/**
 * The memory of messages that clients have begun to publish and that no queue has yet: partial messages and open
 * transactions. Only more input frees it, so holders that all waited for the quota would deadlock. Therefore one
 * account at a time may exceed the quota, up to `maxAccountBytes`.
 */
export class InboundBudget {
  readonly quota = new Quota(GUARANTEED_BYTES, LARGE_ACCOUNT_BYTES);
  maxAccountBytes = Number.MAX_SAFE_INTEGER;
  /** Reserved for bodies and not yet received, and so not yet resident. */
  unfilledBytes = 0;
  overQuotaAccount: InboundAccount | undefined = undefined;
  private isRetryScheduled = false;
  private isRetrying = false;
  private readonly claimHeadroom: HeadroomCheck;

  constructor(claimHeadroom: HeadroomCheck) {
    this.claimHeadroom = claimHeadroom;
  }

  /** Whether `account` may reserve `bytes` more without exceeding the quota. */
  isWithinQuota(account: InboundAccount, bytes: number): boolean {
    return this.quota.allows(account.reservedBytes, bytes, this.overQuotaAccount?.reservedBytes);
  }

  admit(account: InboundAccount, bytes: number): boolean {
    const { quota, overQuotaAccount } = this;
    if (account === overQuotaAccount || this.isWithinQuota(account, bytes)) {
      return this.claimHeadroom(bytes);
    }
    const wouldOvertake = quota.waiters.size > 0 && this.isRetryScheduled && !this.isRetrying;
    if (overQuotaAccount || wouldOvertake || !this.claimHeadroom(bytes)) return false;
    this.overQuotaAccount = account;
    return true;
  }

  onRelease(account: InboundAccount): void {
    if (account === this.overQuotaAccount && this.quota.allows(account.reservedBytes, 0)) {
      this.overQuotaAccount = undefined;
    }
    this.scheduleRetry();
  }

  scheduleRetry(): void {
    if (this.isRetryScheduled || this.quota.waiters.size === 0) return;
    this.isRetryScheduled = true;
    setImmediate(() => {
      this.isRetrying = true;
      this.quota.retryWaiters();
      this.isRetrying = this.isRetryScheduled = false;
    });
  }
}

/** What one connection, or one HTTP request, holds of the `InboundBudget`. */
export class InboundAccount {
  reservedBytes = 0;
  unfilledBytes = 0;
  readonly budget: InboundBudget;

  constructor(budget: InboundBudget) {
    this.budget = budget;
  }

  /** Whether `bytes` more may be reserved now. After true, call `reserve` in the same iteration. */
  requestAdmission(bytes: number): boolean {
    return this.reservedBytes + bytes <= GUARANTEED_BYTES || this.budget.admit(this, bytes);
  }

  reserve(bytes: number): void {
    this.reservedBytes += bytes;
    this.budget.quota.used += bytes;
  }

  release(bytes: number): void {
    const wasAboveGuarantee = this.reservedBytes > GUARANTEED_BYTES;
    this.reserve(-bytes);
    if (wasAboveGuarantee) this.budget.onRelease(this);
  }

  /** `bytes` is negative when body bytes arrive. */
  addUnfilledBytes(bytes: number): void {
    this.unfilledBytes += bytes;
    this.budget.unfilledBytes += bytes;
  }
}
