import type { Message } from '../../message/message.ts';
import type { Binding, Router } from './exchange.ts';

export class DirectRouter implements Router {
  readonly readsMessage = false;
  /** Most keys have one binding, which is a quarter of the size of a set. */
  private readonly bindingsByKey = new Map<string, Binding | Set<Binding>>();

  add(binding: Binding): void {
    const { routingKey } = binding.definition;
    const others = this.bindingsByKey.get(routingKey);
    if (others instanceof Set) others.add(binding);
    else this.bindingsByKey.set(routingKey, others ? new Set([others, binding]) : binding);
  }

  remove(binding: Binding): void {
    const { routingKey } = binding.definition;
    const bindings = this.bindingsByKey.get(routingKey);
    if (bindings instanceof Set && bindings.size > 1) bindings.delete(binding);
    else this.bindingsByKey.delete(routingKey);
  }

  match(routingKeys: readonly string[], _message: Message, found: Binding[]): void {
    for (const routingKey of routingKeys) {
      const bindings = this.bindingsByKey.get(routingKey);
      if (bindings instanceof Set) for (const binding of bindings) found.push(binding);
      else if (bindings) found.push(bindings);
    }
  }
}
