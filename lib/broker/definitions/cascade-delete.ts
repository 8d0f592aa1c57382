import type { UserStore } from '../../auth/user-store.ts';
import type { Binding, Exchange } from '../routing/exchange.ts';
import type { Queue } from '../queue.ts';
import type { Vhost } from '../vhost.ts';
import { type Change, createRemoveChange } from './types.ts';

/**
 * Computes a cascading delete: the resources, their bindings, and the auto-delete exchanges that lose their last
 * binding.
 */
export class CascadeDelete {
  private readonly bindings = new Set<Binding>();
  private readonly endpoints = new Set<Queue | Exchange>();
  private readonly autoDeleted = new Set<object>();
  private readonly removedBindingCounts = new Map<Exchange, number>();

  addEndpoint(endpoint: Queue | Exchange): this {
    this.endpoints.add(endpoint);
    return this;
  }

  addBinding(binding: Binding): this {
    if (this.bindings.has(binding)) return this;
    this.bindings.add(binding);
    const { source } = binding;
    const removedCount = (this.removedBindingCounts.get(source) ?? 0) + 1;
    this.removedBindingCounts.set(source, removedCount);
    if (!source.definition.autoDelete || removedCount < source.outgoing.size || this.endpoints.has(source)) return this;
    this.autoDeleted.add(source);
    return this.addEndpoint(source);
  }

  getChanges(): Change[] {
    // The set grows during iteration, which follows a chain of any length without recursion.
    for (const endpoint of this.endpoints) {
      for (const binding of endpoint.incoming.values()) this.addBinding(binding);
      if ('outgoing' in endpoint) for (const binding of endpoint.outgoing.values()) this.addBinding(binding);
    }
    return [...this.bindings, ...this.endpoints].map((resource) => {
      const change = createRemoveChange(resource.definition, resource.isDurable);
      return this.autoDeleted.has(resource) ? { ...change, isAutoDelete: true } : change;
    });
  }
}

export function getVhostDeletionChanges(vhost: Vhost, userStore: UserStore): Change[] {
  const cascadeDelete = new CascadeDelete();
  for (const queue of vhost.queues.values()) cascadeDelete.addEndpoint(queue);
  for (const exchange of vhost.exchanges.values()) cascadeDelete.addEndpoint(exchange);
  const permissions = [...userStore.listPermissions()].filter((permission) => permission.vhost === vhost.name);
  const otherDefinitions = [...vhost.policies.getDefinitions(), ...permissions, vhost.definition];
  return [...cascadeDelete.getChanges(), ...otherDefinitions.map((definition) => createRemoveChange(definition))];
}

export function getUserDeletionChanges(name: string, userStore: UserStore): Change[] {
  const user = userStore.users.get(name);
  const permissions = [...userStore.listPermissions()].filter((permission) => permission.user === name);
  return user ? [...permissions, user].map((definition) => createRemoveChange(definition)) : [];
}
