import {
  type BindingDefinition,
  type Change,
  getDefinitionKey,
  createPutChange,
  type QueueDefinition,
  createRemoveChange,
} from '../../broker/definitions/types.ts';
import type { Vhost } from '../../broker/vhost.ts';
import { type ClusterContext, getConnectedNode } from '../context.ts';
import { getReplicaId } from '../replication/assignment.ts';
import {
  getVisibleName,
  type Operation,
  type Owner,
  type QueueOperation,
  type ScopedLookup,
} from './scoped-operations.ts';

/** `head` is the revision of the shared definitions at which the owner had the queue, or the binding. */
type ScopedBinding = { definition: BindingDefinition; head: number; isApplied: boolean };

export type ScopedQueue = {
  readonly id: string;
  readonly owner: Owner;
  readonly timestamp: number;
  readonly head: number;
  definitions: QueueDefinition[];
  readonly bindings: Map<string, ScopedBinding>;
  /** Whether the queue has been applied to the broker. */
  isApplied: boolean;
  /** Whether this node knows that its declaration has succeeded. */
  isEstablished: boolean;
};

export interface TableListener {
  /** A shared change, or another node's claim to a name, has removed something that this node owns. */
  onOwnRemoval(operation: QueueOperation): void;
  onNameLost(definition: QueueDefinition): void;
}

/**
 * Every owner's node-scoped queues, merged with the shared definitions into the broker. The two arrive in any order,
 * so a queue or binding is blocked while its vhost or exchange is missing or its name is taken.
 */
export class ScopedTable implements ScopedLookup {
  readonly queues = new Map<string, ScopedQueue>();
  /** Set once the shared definitions are loaded. */
  applyToBroker: ((change: Change) => void) | undefined = undefined;
  private readonly blocked = new Set<ScopedQueue>();
  private readonly context: ClusterContext;
  private readonly vhosts: ReadonlyMap<string, Vhost>;
  private readonly listener: TableListener;
  private lastTimestamp = 0;

  constructor(context: ClusterContext, vhosts: ReadonlyMap<string, Vhost>, listener: TableListener) {
    this.context = context;
    this.vhosts = vhosts;
    this.listener = listener;
  }

  findQueueId(vhost: string, name: string): string | undefined {
    return this.findQueue(vhost, name)?.id;
  }

  /** A hybrid logical clock: later than every claim that this node has seen. */
  createTimestamp(): number {
    return (this.lastTimestamp = Math.max(Date.now(), this.lastTimestamp + 1));
  }

  isOwn({ owner }: ScopedQueue): boolean {
    return owner.run === this.context.self.run;
  }

  /** Whether the operation adds a queue or a binding that the broker does not have. */
  isBlocked(operation: Operation): boolean {
    if (operation.type === 'declare') return !this.queues.get(operation.id)?.isApplied;
    if (operation.type !== 'bind') return false;
    const queue = this.queues.get(operation.id);
    return queue?.isApplied === true && !queue.bindings.get(getDefinitionKey(operation.binding))?.isApplied;
  }

  /** Whether the operation removes a queue or a binding that is not there. */
  isAbsent(operation: QueueOperation): boolean {
    const queue = this.queues.get(operation.id);
    if (operation.type === 'unbind') return !queue?.bindings.has(getDefinitionKey(operation.binding));
    return operation.type === 'delete' && !queue;
  }

  executeOperation(owner: Owner, head: number, operation: Operation): void {
    if (operation.type === 'retain') {
      const ids = new Set(operation.ids);
      return this.deleteQueues((queue) => queue.owner.node === owner.node && !ids.has(queue.id));
    }
    if (operation.type === 'declare' || operation.type === 'restore') {
      const { id, timestamp, definitions } = operation;
      const flags = { isApplied: false, isEstablished: false };
      this.queues.getOrInsert(id, { id, owner, timestamp, head, definitions, bindings: new Map(), ...flags });
      this.lastTimestamp = Math.max(this.lastTimestamp, timestamp);
    }
    const queue = this.queues.get(operation.id);
    if (!queue) return;
    switch (operation.type) {
      case 'declare':
        return this.applyQueue(queue);
      case 'restore':
        return this.restoreQueue(queue, head, operation);
      case 'update':
        return this.updateQueue(queue, operation.definitions);
      case 'bind':
        return this.addBinding(queue, head, operation.binding);
      case 'unbind':
        return this.deleteBinding(queue, getDefinitionKey(operation.binding));
      case 'delete':
        this.deleteQueue(queue);
        return this.applyBlocked();
    }
  }

  deleteQueues(isSelected: (queue: ScopedQueue) => boolean): void {
    for (const queue of this.queues.values()) if (isSelected(queue)) this.deleteQueue(queue);
    this.applyBlocked();
  }

  /** Call before the broker gets a shared change. Removes what conflicts with it, or depends on what it removes. */
  prepareSharedChange({ action, definition }: Change): void {
    if (this.queues.size === 0) return;
    if (action === 'put' && definition.kind === 'queue') {
      const conflictingQueue = this.findQueue(definition.vhost, getVisibleName(definition));
      if (conflictingQueue) this.displaceQueue(conflictingQueue);
    } else if (action === 'remove' && definition.kind === 'exchange') {
      this.detachExchange(definition.vhost, definition.name);
    } else if (action === 'remove' && definition.kind === 'vhost') {
      this.detachVhost(definition.name);
    }
  }

  applyBlocked(): void {
    // `applyQueue` can add to the set.
    for (const queue of Array.from(this.blocked)) if (this.blocked.delete(queue)) this.applyQueue(queue);
  }

  private findQueue(vhost: string, name: string): ScopedQueue | undefined {
    const queue = this.vhosts.get(vhost)?.queues.get(name);
    return queue && this.queues.get(queue.definition.id);
  }

  private applyQueue(queue: ScopedQueue): void {
    if (!queue.isApplied) {
      if (!this.claimName(queue)) return void this.blocked.add(queue);
      const { node, run } = queue.owner;
      const inSync = [getReplicaId({ node, run, disk: '' }, true)];
      queue.isApplied = true;
      for (const definition of queue.definitions) {
        const assignment = {
          leader: node,
          run,
          epoch: 1,
          copies: [node],
          inSync,
          minInSync: 1,
          transient: true as const,
        };
        this.context.assignments.addLocal(definition.id, assignment);
        this.applyToBroker!(createPutChange(definition, false));
      }
    }
    for (const binding of queue.bindings.values()) this.applyBinding(queue, binding);
  }

  /** Returns whether the queue's name is free, after displacing a node-scoped queue with a weaker claim. */
  private claimName(queue: ScopedQueue): boolean {
    const [{ vhost, name }] = queue.definitions;
    if (!this.applyToBroker || !this.vhosts.has(vhost)) return false;
    const conflictingQueue = this.findQueue(vhost, name);
    if (conflictingQueue && this.hasStrongerClaim(queue, conflictingQueue)) this.displaceQueue(conflictingQueue);
    return !this.vhosts.get(vhost)!.queues.has(name);
  }

  /** The queue of an unreachable owner may have been deleted since, so it yields. Otherwise the older claim wins. */
  private hasStrongerClaim(queue: ScopedQueue, conflictingQueue: ScopedQueue): boolean {
    if (this.isOwn(conflictingQueue) && conflictingQueue.isEstablished && !queue.isEstablished) return false;
    const [isReachable, isConflictingOwnerReachable] = [queue, conflictingQueue].map(
      ({ owner }) => getConnectedNode(this.context, owner.node)?.run === owner.run,
    );
    return isReachable === isConflictingOwnerReachable ? isOlderClaim(queue, conflictingQueue) : isReachable;
  }

  private displaceQueue(queue: ScopedQueue): void {
    if (!this.isOwn(queue)) return this.blockQueue(queue);
    this.deleteQueue(queue);
    this.listener.onOwnRemoval({ type: 'delete', id: queue.id });
    if (queue.isEstablished) this.listener.onNameLost(queue.definitions[0]);
  }

  private blockQueue(queue: ScopedQueue): void {
    this.blocked.add(queue);
    if (!queue.isApplied) return;
    for (const binding of queue.bindings.values()) this.withdrawBinding(binding);
    queue.isApplied = false;
    for (const definition of queue.definitions.toReversed()) {
      this.applyToBroker!(createRemoveChange(definition, false));
      this.context.assignments.deleteLocal(definition.id);
    }
  }

  private deleteQueue(queue: ScopedQueue): void {
    this.blockQueue(queue);
    this.blocked.delete(queue);
    this.queues.delete(queue.id);
  }

  private updateQueue(queue: ScopedQueue, definitions: QueueDefinition[]): void {
    if (JSON.stringify(definitions) === JSON.stringify(queue.definitions)) return;
    queue.definitions = definitions;
    if (queue.isApplied) for (const definition of definitions) this.applyToBroker!(createPutChange(definition, false));
  }

  private restoreQueue(queue: ScopedQueue, head: number, state: Extract<Operation, { type: 'restore' }>): void {
    const keys = new Set(state.bindings.map(getDefinitionKey));
    queue.isEstablished = true;
    this.updateQueue(queue, state.definitions);
    for (const binding of state.bindings) this.addBinding(queue, head, binding);
    for (const key of queue.bindings.keys()) if (!keys.has(key)) this.deleteBinding(queue, key);
    this.applyQueue(queue);
  }

  private addBinding(queue: ScopedQueue, head: number, definition: BindingDefinition): void {
    const binding = queue.bindings.getOrInsert(getDefinitionKey(definition), { definition, head, isApplied: false });
    binding.head = head;
    if (queue.isApplied) this.applyBinding(queue, binding);
  }

  private applyBinding(queue: ScopedQueue, binding: ScopedBinding): void {
    const { definition } = binding;
    if (binding.isApplied) return;
    if (!this.vhosts.get(definition.vhost)!.exchanges.has(definition.source)) return void this.blocked.add(queue);
    binding.isApplied = true;
    this.applyToBroker!(createPutChange(definition, false));
  }

  private withdrawBinding(binding: ScopedBinding): void {
    if (binding.isApplied) this.applyToBroker!(createRemoveChange(binding.definition, false));
    binding.isApplied = false;
  }

  private deleteBinding(queue: ScopedQueue, key: string): void {
    const binding = queue.bindings.get(key);
    if (binding) this.withdrawBinding(binding);
    queue.bindings.delete(key);
  }

  /** A binding whose `head` is past this removal belongs to a later exchange of that name, and waits for it. */
  private detachExchange(vhost: string, name: string): void {
    for (const [key, { definition }] of this.vhosts.get(vhost)?.exchanges.get(name)?.outgoing ?? []) {
      const queue = definition.destinationType === 'queue' ? this.findQueue(vhost, definition.destination) : undefined;
      const binding = queue?.bindings.get(key);
      if (!queue || !binding) continue;
      this.withdrawBinding(binding);
      if (binding.head > this.context.definitions.head) this.blocked.add(queue);
      else queue.bindings.delete(key);
      if (this.isOwn(queue)) this.listener.onOwnRemoval({ type: 'unbind', id: queue.id, binding: definition });
    }
  }

  private detachVhost(name: string): void {
    for (const queue of this.queues.values().filter(({ definitions }) => definitions[0].vhost === name)) {
      if (queue.head > this.context.definitions.head) this.blockQueue(queue);
      else this.deleteQueue(queue);
      if (this.isOwn(queue)) this.listener.onOwnRemoval({ type: 'delete', id: queue.id });
    }
  }
}

export const isOlderClaim = (queue: ScopedQueue, other: ScopedQueue): boolean =>
  queue.timestamp === other.timestamp ? queue.id < other.id : queue.timestamp < other.timestamp;
