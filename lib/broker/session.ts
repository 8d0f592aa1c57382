import type { PermissionType } from '../auth/user-store.ts';
import { AmqpError } from '../message/amqp-error.ts';
import type { Broker } from './broker.ts';
import type { DefinitionTransaction } from './definitions/store.ts';
import type { Exchange } from './routing/exchange.ts';
import { DELETION_RETRY_MS, type Queue } from './queue.ts';
import type { Vhost } from './vhost.ts';

/** A user's session in a vhost, with its permission checks. */
export class VhostSession {
  readonly broker: Broker;
  readonly vhost: Vhost;
  /** Absent for the broker itself, which may do anything. */
  readonly user: string | undefined;
  /** Absent for an operator, to whom exclusive queues are not locked. */
  readonly connectionId: string | undefined;
  /** The names of the exclusive queues that it has declared and may still have. */
  private exclusiveQueues: string[] = [];
  private pruneThreshold = 64;
  private ended = false;

  constructor(vhost: Vhost, user?: string, connectionId?: string) {
    this.broker = vhost.broker;
    this.vhost = vhost;
    this.user = user;
    this.connectionId = connectionId;
  }

  hasPermission(permissionType: PermissionType, name: string): boolean {
    return this.user === undefined || this.broker.userStore.allows(this.user, this.vhost.name, permissionType, name);
  }

  requirePermission(permissionType: PermissionType, kind: 'queue' | 'exchange', name: string): void {
    const checkedName = kind === 'exchange' && name === '' ? 'amq.default' : name;
    if (!this.hasPermission(permissionType, checkedName))
      throw this.createAccessError(permissionType, this.vhost.describeResource(kind, checkedName));
  }

  hasTopicRules({ name, definition }: Exchange): boolean {
    const { user, vhost, broker } = this;
    return (
      user !== undefined &&
      definition.type === 'topic' &&
      broker.userStore.getTopicPermission(user, vhost.name, name) !== undefined
    );
  }

  requireTopicPermission(permissionType: 'write' | 'read', exchange: Exchange, routingKey: string): void {
    const { user, vhost, broker } = this;
    if (
      !this.hasTopicRules(exchange) ||
      broker.userStore.allowsTopic(user!, vhost.name, exchange.name, permissionType, routingKey)
    )
      return;
    throw this.createAccessError(
      permissionType,
      `topic '${routingKey}' in ${vhost.describeResource('exchange', exchange.name)}`,
    );
  }

  /**
   * Returns the queue `name`. Throws if it is missing, is exclusive to another connection, or the user lacks
   * `permissionType`.
   */
  getQueue(name: string, permissionType?: PermissionType): Queue {
    if (permissionType) this.requirePermission(permissionType, 'queue', name);
    const queue = this.vhost.requireQueue(name);
    const { owner } = queue.definition;
    if (owner !== undefined && this.connectionId !== undefined && owner !== this.connectionId)
      throw createLockedError(queue);
    return queue;
  }

  define(transaction: DefinitionTransaction): Promise<void> {
    return this.broker.define(() => {
      if (this.broker.vhosts.get(this.vhost.name) === this.vhost) return transaction();
      throw new AmqpError('NOT_FOUND', `vhost '${this.vhost.name}' is deleted`);
    });
  }

  /** Records a new exclusive queue, which `end` deletes. */
  addExclusiveQueue(name: string): void {
    if (this.ended) throw new AmqpError('CONNECTION_FORCED', 'the connection has closed');
    if (this.exclusiveQueues.length >= this.pruneThreshold) {
      this.exclusiveQueues = this.getExclusiveQueues().map((queue) => queue.name);
      this.pruneThreshold = 64 + 2 * this.exclusiveQueues.length;
    }
    this.exclusiveQueues.push(name);
  }

  /** Deletes the connection's exclusive queues. */
  async end(): Promise<void> {
    this.ended = true;
    if (this.exclusiveQueues.length === 0) return;
    try {
      await this.broker.removeQueues(() => this.getExclusiveQueues());
    } catch {
      if (!this.broker.hasStopped) setTimeout(() => void this.end(), DELETION_RETRY_MS).unref();
    }
  }

  private getExclusiveQueues(): Queue[] {
    const queues = [...new Set(this.exclusiveQueues)].flatMap((name) => this.vhost.queues.get(name) ?? []);
    return queues.filter((queue) => queue.definition.owner === this.connectionId);
  }

  private createAccessError(permissionType: PermissionType, resourceDescription: string): AmqpError {
    return new AmqpError(
      'ACCESS_REFUSED',
      `${permissionType} access to ${resourceDescription} refused for user '${this.user}'`,
    );
  }
}

export function createLockedError(queue: Queue): AmqpError {
  return new AmqpError(
    'RESOURCE_LOCKED',
    `cannot obtain exclusive access to locked ${queue.resourceDescription}. It belongs to another connection, or was declared with another 'exclusive' flag.`,
  );
}
