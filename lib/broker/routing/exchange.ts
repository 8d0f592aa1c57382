import type { BindingDefinition, ExchangeDefinition, PolicyDefinition } from '../definitions/types.ts';
import type { Message } from '../../message/message.ts';
import type { Queue } from '../queue.ts';
import { getStringValue } from '../../message/field-values.ts';

/** The part of an exchange that differs by type. */
export interface Router {
  /** Whether the result depends on more than the routing key, and so cannot be cached. */
  readonly readsMessage: boolean;
  /** Throws if `binding` is invalid for this exchange type. */
  validateBinding?(binding: BindingDefinition): void;
  add(binding: Binding): void;
  remove(binding: Binding): void;
  /** Adds the bindings that match any of the distinct `routingKeys` to `found`. Other work goes on `routingBudget`. */
  match(routingKeys: readonly string[], message: Message, found: Binding[]): void;
}

export class Binding {
  readonly definition: BindingDefinition;
  readonly source: Exchange;
  readonly destination: Queue | Exchange;

  constructor(definition: BindingDefinition, source: Exchange, destination: Queue | Exchange) {
    this.definition = definition;
    this.source = source;
    this.destination = destination;
  }

  get isDurable(): boolean {
    return this.source.isDurable && this.destination.isDurable;
  }
}

export class Exchange {
  readonly definition: ExchangeDefinition;
  readonly router: Router;
  /** Both by the key of their definitions. */
  readonly outgoing = new Map<string, Binding>();
  readonly incoming = new Map<string, Binding>();
  policy: PolicyDefinition | undefined = undefined;
  /** Messages routed to this exchange, and copies that it routed to queues. */
  messagesIn = 0;
  messagesOut = 0;
  /** The id of the last routing traversal that visited this exchange. */
  lastTraversalId = 0;

  constructor(definition: ExchangeDefinition, router: Router) {
    this.definition = definition;
    this.router = router;
  }

  get name(): string {
    return this.definition.name;
  }

  get isDurable(): boolean {
    return this.definition.durable;
  }

  /** The name of the exchange that gets what no binding matches. */
  get alternate(): string | undefined {
    const fromPolicy = this.policy?.definition['alternate-exchange'];
    return (
      getStringValue(this.definition.arguments['alternate-exchange']) ??
      (typeof fromPolicy === 'string' ? fromPolicy : undefined)
    );
  }
}
