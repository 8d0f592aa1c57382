import { createHash, randomBytes } from 'node:crypto';
import type { CatalogChange } from '../../storage/catalog/catalog.ts';
import { SESSION_PREFIX } from '../../auth/session-prefix.ts';
import type { Store } from '../../storage/store.ts';
import { ApiError } from '../http/api-error.ts';

/** `passwordHash` is the user's at login, so that a new password ends the session. */
export type ConsoleSession = { user: string; passwordHash: string; endsAt: number };

export const SESSION_LIFETIME_MS = 12 * 60 * 60 * 1000;
const MAX_SESSIONS_PER_USER = 100;
const MAX_PENDING_WRITES_PER_USER = 1000;

/** Only a digest is stored, so that a copy of the data directory logs nobody in. */
export const computeSessionKey = (token: string): string =>
  SESSION_PREFIX + createHash('sha256').update(token).digest('base64url');

/** The console's logins on this node. They survive a restart, so that an open console reconnects by itself. */
export class ConsoleSessionStore {
  private readonly store: Store;
  private readonly byKey = new Map<string, ConsoleSession>();
  /** By user: the count of logins that are not yet durable. */
  private readonly pendingWriteCounts = new Map<string, number>();

  private constructor(store: Store) {
    this.store = store;
  }

  static async load(store: Store): Promise<ConsoleSessionStore> {
    const sessions = new ConsoleSessionStore(store);
    await store.readMetadata(SESSION_PREFIX, (key, session) => sessions.byKey.set(key, session as ConsoleSession));
    return sessions;
  }

  open(user: string, passwordHash: string, now: number): string {
    if (this.pendingWriteCounts.get(user) === MAX_PENDING_WRITES_PER_USER) {
      throw new ApiError(
        503,
        'service_unavailable',
        `${MAX_PENDING_WRITES_PER_USER} logins of this user wait for the disk`,
      );
    }
    const byAge = [...this.byKey].sort(([, a], [, b]) => a.endsAt - b.endsAt);
    const expired = byAge.filter(([, { endsAt }]) => endsAt <= now);
    const evicted = byAge.filter(([, session]) => session.user === user).slice(0, 1 - MAX_SESSIONS_PER_USER);
    const deletions = [...expired, ...evicted].map(([key]): CatalogChange => [key, undefined]);
    for (const [key] of deletions) this.byKey.delete(key);
    const token = randomBytes(32).toString('base64url');
    const [key, session] = [computeSessionKey(token), { user, passwordHash, endsAt: now + SESSION_LIFETIME_MS }];
    this.byKey.set(key, session);
    // Not awaited: an operator must be able to log in while the disk is full. The store reports its own failure.
    this.write(user, [...deletions, [key, session]]).catch(() => {});
    return token;
  }

  find(key: string, now: number): ConsoleSession | undefined {
    const session = this.byKey.get(key);
    return session && session.endsAt > now ? session : undefined;
  }

  /** Ends the session at once. Resolves, when the deletion is durable, to whether it was this node's. */
  async close(key: string): Promise<boolean> {
    const wasOpen = this.byKey.delete(key);
    // Even with nothing to write, since an earlier logout of the same session may not be stored yet.
    await this.store.writeMetadata(wasOpen ? [[key, undefined]] : []);
    return wasOpen;
  }

  private async write(user: string, changes: CatalogChange[]): Promise<void> {
    const pendingWriteCounts = this.pendingWriteCounts;
    pendingWriteCounts.set(user, (pendingWriteCounts.get(user) ?? 0) + 1);
    await this.store.writeMetadata(changes);
    if (pendingWriteCounts.get(user) === 1) pendingWriteCounts.delete(user);
    else pendingWriteCounts.set(user, pendingWriteCounts.get(user)! - 1);
  }
}
