type RateLimit = { burst: number; refillMs: number };

const PER_USER_AND_ADDRESS: RateLimit = { burst: 10, refillMs: 3000 };
const PER_ADDRESS: RateLimit = { burst: 100, refillMs: 500 };
const MAX_TRACKED_KEYS = 50_000;
const MAX_NAME_LENGTH = 255;
const MAX_DELAY_MS = 1000;

/**
 * Limits the rate of failed logins. It counts by address, so that another host cannot lock a user out. A success
 * resets no count, so that a valid client cannot mask a brute-force attack from the same address.
 */
export class LoginThrottle {
  /** The time at which all of a key's failures have expired, least recently failed key first. */
  private readonly expiryTimes = new Map<string, number>();
  /** The keys of the users and addresses that `computeDelayMs` has seen succeed. */
  private readonly verifiedKeys = new Set<string>();

  /** How long this login must wait before it may be tried; 0 if it may be now. */
  getWaitMs(address: string, user: string, now: number): number {
    const waits = getRateLimits(address, user).map(
      ([key, { burst, refillMs }]) => (this.expiryTimes.get(key) ?? now) - now - (burst - 1) * refillMs,
    );
    return Math.max(0, ...waits);
  }

  /**
   * For a protocol that cannot tell a client to retry later: records a login's result, and returns how long to withhold
   * it. A success is withheld like a failure, or an attacker could skip both delays, unless `user` has already
   * logged in from `address`.
   */
  computeDelayMs(address: string, user: string, isSuccess: boolean, now: number): number {
    const delayMs = Math.min(MAX_DELAY_MS, this.getWaitMs(address, user, now));
    const key = getUserKey(address, user);
    if (!isSuccess) this.recordFailure(address, user, now);
    else if (this.verifiedKeys.has(key)) return 0;
    else {
      if (this.verifiedKeys.size >= MAX_TRACKED_KEYS) this.verifiedKeys.clear();
      this.verifiedKeys.add(key);
    }
    return delayMs;
  }

  recordFailure(address: string, user: string, now: number): void {
    for (const [key, { burst, refillMs }] of getRateLimits(address, user)) {
      const expiryTime = Math.min(Math.max(now, this.expiryTimes.get(key) ?? now) + refillMs, now + burst * refillMs);
      this.expiryTimes.delete(key);
      this.expiryTimes.set(key, expiryTime);
    }
    for (const [key, expiryTime] of this.expiryTimes) {
      if (expiryTime > now && this.expiryTimes.size <= MAX_TRACKED_KEYS) break;
      this.expiryTimes.delete(key);
    }
  }
}

const getUserKey = (address: string, user: string): string => `${address} ${user.slice(0, MAX_NAME_LENGTH)}`;

function getRateLimits(address: string, user: string): [string, RateLimit][] {
  return [
    [address, PER_ADDRESS],
    [getUserKey(address, user), PER_USER_AND_ADDRESS],
  ];
}
