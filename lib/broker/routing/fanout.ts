import type { Message } from '../../message/message.ts';
import type { Binding, Router } from './exchange.ts';

export class FanoutRouter implements Router {
  readonly readsMessage = false;
  private readonly bindings = new Set<Binding>();

  add(binding: Binding): void {
    this.bindings.add(binding);
  }

  remove(binding: Binding): void {
    this.bindings.delete(binding);
  }

  match(_routingKeys: readonly string[], _message: Message, found: Binding[]): void {
    for (const binding of this.bindings) found.push(binding);
  }
}
