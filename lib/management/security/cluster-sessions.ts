import type { Management } from '../management.ts';
import { callOtherNodes } from '../nodes/rpc.ts';
import { computeSessionKey, type ConsoleSession, type ConsoleSessionStore } from './sessions.ts';

/** The logins of all nodes. Only the issuing node stores one, so no replica can restore it after a logout. */
export class ClusterSessions {
  private readonly management: Management;
  private readonly localSessions: ConsoleSessionStore;

  constructor(management: Management, localSessions: ConsoleSessionStore) {
    this.management = management;
    this.localSessions = localSessions;
  }

  open(user: string, passwordHash: string): string {
    return this.localSessions.open(user, passwordHash, Date.now());
  }

  async find(token: string): Promise<ConsoleSession | undefined> {
    if (token === '') return undefined;
    const key = computeSessionKey(token);
    return (
      this.localSessions.find(key, Date.now()) ?? (await callOtherNodes(this.management, 'session', key)).find(Boolean)
    );
  }

  /** Resolves to whether the session is permanently closed: false if a node that may store it is unavailable. */
  async close(token: string): Promise<boolean> {
    const key = computeSessionKey(token);
    if (token === '' || (await this.localSessions.close(key))) return true;
    const responses = await callOtherNodes(this.management, 'closeSession', key);
    return responses.includes(true) || responses.length === this.management.cluster.listOtherNodes().length;
  }
}
