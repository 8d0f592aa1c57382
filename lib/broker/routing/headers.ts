import { AmqpError } from '../../message/amqp-error.ts';
import type { Field } from '../../message/field-table.ts';
import { canonicalizeField, getStringValue } from '../../message/field-values.ts';
import type { BindingDefinition } from '../definitions/types.ts';
import { getHeaders, type Message, getPropertiesEnd, getPropertiesStart } from '../../message/message.ts';
import type { Binding, Router } from './exchange.ts';
import { routingBudget } from './routing-budget.ts';

const MODES = ['all', 'any', 'all-with-x', 'any-with-x'];
/** Represents a void value, which only requires the header to be present. No canonical value is empty. */
const PRESENT = '';

type Criterion = [name: string, value: string];
type Candidate = { binding: Binding; requiredCount: number; matchedCount: number; lastMatchId: number };

function getMatchMode(binding: BindingDefinition): string | undefined {
  const mode: Field | undefined = binding.arguments['x-match'];
  return mode ? getStringValue(mode) : 'all';
}

function getCriteria(binding: BindingDefinition): Criterion[] {
  const withX = getMatchMode(binding)!.endsWith('-with-x');
  return Object.entries(binding.arguments)
    .filter(([name]) => name !== 'x-match' && (withX || !name.startsWith('x-')))
    .map(([name, field]) => [name, field.type === 'V' ? PRESENT : canonicalizeField(field)]);
}

/** Indexes bindings by header and value, so that only bindings with a matching criterion are examined. */
export class HeadersRouter implements Router {
  readonly readsMessage = true;
  private readonly index = new Map<string, Map<string, Map<Binding, Candidate>>>();
  private readonly unconditional = new Set<Binding>();
  private matchId = 0;

  validateBinding(binding: BindingDefinition): void {
    if (MODES.includes(getMatchMode(binding) ?? '')) return;
    const actual = canonicalizeField(binding.arguments['x-match']);
    throw new AmqpError('PRECONDITION_FAILED', `Invalid x-match field value ${actual}; expected ${MODES.join(', ')}`);
  }

  add(binding: Binding): void {
    const criteria = getCriteria(binding.definition);
    const requiredCount = getMatchMode(binding.definition)!.startsWith('all') ? criteria.length : 1;
    if (requiredCount === 0) this.unconditional.add(binding);
    const candidate: Candidate = { binding, requiredCount, matchedCount: 0, lastMatchId: 0 };
    for (const [name, value] of criteria) {
      const byValue = this.index.getOrInsertComputed(name, () => new Map());
      byValue.getOrInsertComputed(value, () => new Map()).set(binding, candidate);
    }
  }

  remove(binding: Binding): void {
    this.unconditional.delete(binding);
    for (const [name, value] of getCriteria(binding.definition)) {
      const byValue = this.index.get(name)!;
      byValue.get(value)!.delete(binding);
      if (byValue.get(value)!.size === 0) byValue.delete(value);
      if (byValue.size === 0) this.index.delete(name);
    }
  }

  match(_routingKeys: readonly string[], message: Message, found: Binding[]): void {
    for (const binding of this.unconditional) found.push(binding);
    routingBudget.consumeSteps(getPropertiesEnd(message) - getPropertiesStart(message));
    const headers = getHeaders(message);
    this.matchId++;
    for (const name in headers) {
      const byValue = this.index.get(name);
      if (!byValue) continue;
      this.countMatches(byValue.get(PRESENT), found);
      this.countMatches(byValue.get(canonicalizeField(headers[name])), found);
    }
  }

  private countMatches(candidates: Map<Binding, Candidate> | undefined, found: Binding[]): void {
    if (!candidates) return;
    routingBudget.consumeSteps(candidates.size);
    for (const candidate of candidates.values()) {
      candidate.matchedCount = candidate.lastMatchId === this.matchId ? candidate.matchedCount + 1 : 1;
      candidate.lastMatchId = this.matchId;
      if (candidate.matchedCount === candidate.requiredCount) found.push(candidate.binding);
    }
  }
}
