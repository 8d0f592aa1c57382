import { crc32 } from 'node:zlib';
import { AmqpError } from '../../message/amqp-error.ts';
import type { FieldTable } from '../../message/field-table.ts';
import { canonicalizeField, getStringValue } from '../../message/field-values.ts';
import { decodeProperties } from '../../message/properties.ts';
import { computeRendezvousScore } from '../../support/rendezvous.ts';
import type { BindingDefinition } from '../definitions/types.ts';
import { getHeader, type Message, getPropertyBytes } from '../../message/message.ts';
import type { Binding, Router } from './exchange.ts';
import { encodeLossless } from '../../message/lossless-text.ts';
import { routingBudget } from './routing-budget.ts';

const hashedProperties = new Map<string, 'correlationId' | 'messageId' | 'timestamp'>([
  ['correlation_id', 'correlationId'],
  ['message_id', 'messageId'],
  ['timestamp', 'timestamp'],
]);

function createKeyReader(args: FieldTable): ((message: Message) => string) | undefined {
  const header = getStringValue(args['hash-header']);
  const propertyName = getStringValue(args['hash-property']);
  if (header !== undefined && propertyName !== undefined) {
    throw new AmqpError('PRECONDITION_FAILED', 'hash-header and hash-property are mutually exclusive');
  }
  if (header !== undefined)
    return (message) => canonicalizeField(getHeader(message, header) ?? { type: 'V', value: null });
  if (propertyName === undefined) return undefined;
  const property = hashedProperties.get(propertyName);
  if (!property) {
    throw new AmqpError(
      'PRECONDITION_FAILED',
      `Unsupported property: ${propertyName}; hash-property is one of ${[...hashedProperties.keys()].join(', ')}`,
    );
  }
  return (message) => `${decodeProperties(getPropertyBytes(message))[property]}`;
}

/** Sends each key to one binding. A binding's routing key is its weight. */
export class ConsistentHashRouter implements Router {
  readonly readsMessage: boolean;
  private readonly readKey: ((message: Message) => string) | undefined;
  private readonly members = new Map<Binding, { binding: Binding; hash: number; weight: number }>();

  constructor(args: FieldTable) {
    this.readKey = createKeyReader(args);
    this.readsMessage = this.readKey !== undefined;
  }

  validateBinding({ routingKey }: BindingDefinition): void {
    if (/^\d+$/.test(routingKey) && Number(routingKey) > 0) return;
    throw new AmqpError('PRECONDITION_FAILED', `The binding key must be an integer greater than 0: '${routingKey}'`);
  }

  add(binding: Binding): void {
    const { destination, routingKey } = binding.definition;
    this.members.set(binding, { binding, hash: crc32(destination), weight: Number(routingKey) });
  }

  remove(binding: Binding): void {
    this.members.delete(binding);
  }

  match(routingKeys: readonly string[], message: Message, found: Binding[]): void {
    for (const key of this.readKey ? [this.readKey(message)] : routingKeys) this.matchKey(key, found);
  }

  private matchKey(key: string, found: Binding[]): void {
    routingBudget.consumeSteps(this.members.size + key.length);
    const keyHash = crc32(encodeLossless(key));
    let best: Binding | undefined;
    let bestScore = 0;
    for (const { binding, hash, weight } of this.members.values()) {
      const score = computeRendezvousScore(keyHash, hash, weight);
      if (score <= bestScore) continue;
      best = binding;
      bestScore = score;
    }
    if (best) found.push(best);
  }
}
