import type { UserDefinition } from '../../auth/user-store.ts';
import type { Broker } from '../../broker/broker.ts';
import { VhostSession } from '../../broker/session.ts';
import type { Vhost } from '../../broker/vhost.ts';
import type { Identity } from '../api-types.ts';
import { requireFound, createUnauthorizedError } from '../http/api-error.ts';

/** The tags that give each role. */
const ROLES = {
  management: ['management', 'policymaker', 'monitoring', 'administrator'],
  policymaker: ['policymaker', 'administrator'],
  monitoring: ['monitoring', 'administrator'],
  administrator: ['administrator'],
};
export type Role = keyof typeof ROLES;

/** The authenticated user of one request, with checks of their tags and permissions. */
export class Principal {
  private readonly broker: Broker;
  private readonly user: UserDefinition;

  constructor(broker: Broker, user: UserDefinition) {
    this.broker = broker;
    this.user = user;
  }

  get name(): string {
    return this.user.name;
  }

  get identity(): Identity {
    return { name: this.name, tags: this.user.tags };
  }

  hasRole(role: Role): boolean {
    return ROLES[role].some((tag) => this.user.tags.includes(tag));
  }

  requireRole(role: Role): void {
    if (!this.hasRole(role)) throw createUnauthorizedError(`user '${this.name}' lacks the ${role} tag`);
  }

  /** All vhosts with the monitoring role, and otherwise those in which the user has permissions. */
  listVisibleVhosts(): Vhost[] {
    const all = [...this.broker.vhosts.values()];
    return this.hasRole('monitoring')
      ? all
      : all.filter(({ name }) => this.broker.userStore.getPermission(this.name, name));
  }

  /** Throws unless the vhost is visible. Only the monitoring role learns whether a forbidden one exists. */
  getVisibleVhost(name: string): Vhost {
    if (!this.hasRole('monitoring')) this.requirePermission(name);
    return requireFound(this.broker.vhosts.get(name));
  }

  /** Requires a permission in `vhostName`, whatever the user's tags. */
  createSession(vhostName: string): VhostSession {
    const vhost = this.getVisibleVhost(vhostName);
    this.requirePermission(vhostName);
    return new VhostSession(vhost, this.name);
  }

  private requirePermission(vhost: string): void {
    if (this.broker.userStore.getPermission(this.name, vhost)) return;
    throw createUnauthorizedError(`user '${this.name}' has no permissions in vhost '${vhost}'`);
  }
}
