import type { Field, FieldTable } from '../../message/field-table.ts';
import { createIntegerField, getIntegerValue, createStringField, getStringValue } from '../../message/field-values.ts';
import { propertyFlags } from '../../message/properties.ts';
import { ANNOTATED_FLAG } from '../../message/annotations.ts';
import {
  getExchangeName,
  getHeader,
  type Message,
  getRecentDeathCount,
  getStringProperty,
} from '../../message/message.ts';

export type DeathReason = 'rejected' | 'expired' | 'maxlen' | 'delivery_limit';

/** The entries of `x-death`, latest first. */
export function getDeaths(message: Message): FieldTable[] {
  const header = getHeader(message, 'x-death');
  return header?.type === 'A' ? header.value.flatMap((item) => (item.type === 'F' ? [item.value] : [])) : [];
}

/** A message's `x-death` history with one entry added. */
export class DeathHistory {
  readonly headers: Record<string, Field>;
  /** The leading entries, which the broker has added since a client last published the message. */
  readonly recentDeaths: FieldTable[];

  constructor(message: Message, queue: string, reason: DeathReason, routingKeys: string[]) {
    const earlier = getDeaths(message);
    const isRepeat = (death: FieldTable): boolean =>
      getStringValue(death.queue) === queue && getStringValue(death.reason) === reason;
    const repeated = earlier.findIndex(isRepeat);
    const queueField = createStringField(queue);
    const reasonField = createStringField(reason);
    const exchangeField = createStringField(getExchangeName(message));
    const count = createIntegerField((getIntegerValue(earlier[repeated]?.count) ?? 0) + 1);
    // In RabbitMQ's order, which shows in clients whose tables keep one.
    const death: FieldTable = {
      count,
      reason: reasonField,
      queue: queueField,
      time: { type: 'T', value: Math.floor(Date.now() / 1000) },
      exchange: exchangeField,
      'routing-keys': { type: 'A', value: routingKeys.map(createStringField) },
    };
    const expiration = getStringProperty(message, propertyFlags.expiration);
    if (expiration !== undefined) death['original-expiration'] = createStringField(expiration);
    // Unlike `Object.assign`, a spread copies a client's field named `__proto__` as data.
    const latest = repeated >= 0 ? { ...death, ...earlier[repeated], count } : death;
    const deaths = [latest, ...earlier.filter((entry) => !isRepeat(entry))];
    const recent = getRecentDeathCount(message);
    this.recentDeaths = deaths.slice(
      0,
      Math.min(ANNOTATED_FLAG - 1, repeated >= 0 && repeated < recent ? recent : recent + 1),
    );
    this.headers = {
      'x-death': { type: 'A', value: deaths.map((value) => ({ type: 'F', value })) },
      'x-last-death-queue': queueField,
      'x-last-death-reason': reasonField,
      'x-last-death-exchange': exchangeField,
    };
    if (getHeader(message, 'x-first-death-queue')) return;
    this.headers['x-first-death-queue'] = queueField;
    this.headers['x-first-death-reason'] = reasonField;
    this.headers['x-first-death-exchange'] = exchangeField;
  }
}

/** Whether routing to `queue` would complete a cycle that involves no client. */
export function wouldCycle(recentDeaths: readonly FieldTable[], queue: string): boolean {
  for (const death of recentDeaths) {
    if (getStringValue(death.reason) === 'rejected') return false;
    if (getStringValue(death.queue) === queue) return true;
  }
  return false;
}
