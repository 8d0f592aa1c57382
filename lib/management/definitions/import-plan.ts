import { isDeepStrictEqual } from 'node:util';
import type { Broker } from '../../broker/broker.ts';
import {
  type Definition,
  type ExchangeDefinition,
  getDefinitionKey,
  type VhostDefinition,
} from '../../broker/definitions/types.ts';
import { isBuiltInExchange, getBuiltInExchanges } from '../../broker/routing/exchange-types.ts';
import { createBadRequestError } from '../http/api-error.ts';

const MAX_DIAGNOSTICS = 20;

/** Counts all messages, and keeps the first `MAX_DIAGNOSTICS`. */
export class DiagnosticList {
  private readonly messages: string[] = [];
  count = 0;

  add(message: string): void {
    if (++this.count <= MAX_DIAGNOSTICS) this.messages.push(message);
  }

  listMessages(): string[] {
    return this.count > MAX_DIAGNOSTICS
      ? [...this.messages, `and ${this.count - MAX_DIAGNOSTICS} more`]
      : this.messages;
  }
}

type Kind = Definition['kind'];
type DefinitionByKind<Requested extends Kind> = Extract<Definition, { kind: Requested }>;

/** The definitions that a file would add. Lookups see them together with the broker's current ones. */
export class ImportPlan {
  readonly broker: Broker;
  private readonly byKind = new Map<Kind, Map<string, Definition>>();
  private readonly newQueueCounts = new Map<string, number>();

  constructor(broker: Broker) {
    this.broker = broker;
  }

  /** Returns whether it replaced a different one with the same name. */
  add(definition: Definition): boolean {
    const definitions = this.byKind.getOrInsertComputed(definition.kind, () => new Map());
    const key = getDefinitionKey(definition);
    const earlier = definitions.get(key);
    if (!earlier && definition.kind === 'queue') this.countQueue(definition.vhost);
    definitions.set(key, definition);
    return earlier !== undefined && !isDeepStrictEqual({ ...earlier, id: '' }, { ...definition, id: '' });
  }

  listDefinitions(kind: Kind): Definition[] {
    return [...(this.byKind.get(kind)?.values() ?? [])];
  }

  requireVhost(name: string): VhostDefinition {
    const vhost = this.findDefinition('vhost', name) ?? this.broker.vhosts.get(name)?.definition;
    if (!vhost) throw createBadRequestError(`there is no vhost '${name}'`);
    return vhost;
  }

  hasUser(name: string): boolean {
    return this.broker.userStore.users.has(name) || this.findDefinition('user', name) !== undefined;
  }

  hasQueue(vhost: string, name: string): boolean {
    return this.broker.vhosts.get(vhost)?.queues.has(name) || this.findDefinition('queue', name, vhost) !== undefined;
  }

  findExchange(vhost: string, name: string): ExchangeDefinition | undefined {
    if (isBuiltInExchange(name)) return getBuiltInExchanges(vhost).find((exchange) => exchange.name === name);
    return (
      this.broker.vhosts.get(vhost)?.exchanges.get(name)?.definition ?? this.findDefinition('exchange', name, vhost)
    );
  }

  private findDefinition<Requested extends Kind>(
    kind: Requested,
    name: string,
    vhost?: string,
  ): DefinitionByKind<Requested> | undefined {
    return this.byKind.get(kind)?.get(getDefinitionKey({ kind, name, vhost } as Definition)) as
      | DefinitionByKind<Requested>
      | undefined;
  }

  private countQueue(vhost: string): void {
    const count = (this.newQueueCounts.get(vhost) ?? 0) + 1;
    const { maxQueues = Infinity } = this.requireVhost(vhost);
    if ((this.broker.vhosts.get(vhost)?.queues.size ?? 0) + count > maxQueues) {
      throw createBadRequestError(`vhost '${vhost}' may have no more than ${maxQueues} queues`);
    }
    this.newQueueCounts.set(vhost, count);
  }
}
