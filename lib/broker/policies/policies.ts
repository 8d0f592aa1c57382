import { AmqpError } from '../../message/amqp-error.ts';
import { compilePattern, type Pattern } from '../../support/pattern.ts';
import { type Validator, shortString } from '../arguments.ts';
import { getDefinitionKey, type PolicyDefinition } from '../definitions/types.ts';
import { settingsByKey } from './queue-settings.ts';

const exchangeSettings = new Map<string, Validator<unknown>>([['alternate-exchange', shortString]]);

const scopesByQueueType = new Map([
  ['classic', 'classic_queues'],
  ['quorum', 'quorum_queues'],
  ['stream', 'streams'],
]);

/** Throws an AmqpError, or a PatternError, that says what is wrong with a policy. */
export function validatePolicy({ pattern, definition }: PolicyDefinition): void {
  const createError = (reason: string): AmqpError => new AmqpError('PRECONDITION_FAILED', reason);
  compilePattern(pattern);
  if (Object.keys(definition).length === 0) throw createError('a policy needs at least one key in its definition');
  for (const [key, value] of Object.entries(definition)) {
    const setting = settingsByKey.get(key);
    const validator = setting?.only === 'argument' ? undefined : (setting?.validator ?? exchangeSettings.get(key));
    if (!validator) throw createError(`'${key}' is not a recognised policy key`);
    if (!validator.accepts(value))
      throw createError(`policy key '${key}' must be ${validator.expected}, not ${JSON.stringify(value)}`);
  }
  const { 'ha-mode': mode, 'ha-params': params } = definition;
  if (mode === 'exactly' && typeof params !== 'number')
    throw createError("ha-mode 'exactly' needs a number as ha-params");
  if (mode === 'nodes' && !Array.isArray(params))
    throw createError("ha-mode 'nodes' needs a list of node names as ha-params");
}

type CompiledPolicy = { definition: PolicyDefinition; pattern: Pattern };
type PolicyFilter = (policy: PolicyDefinition) => boolean;

/** The policies of one vhost. One applies to an object: the matching one with the highest priority. */
export class Policies {
  private readonly byKey = new Map<string, CompiledPolicy>();
  private ranked: CompiledPolicy[] | undefined = undefined;

  getDefinitions(): PolicyDefinition[] {
    return [...this.byKey.values()].map(({ definition }) => definition);
  }

  put(definition: PolicyDefinition): void {
    this.byKey.set(getDefinitionKey(definition), { definition, pattern: compilePattern(definition.pattern) });
    this.ranked = undefined;
  }

  remove(definition: PolicyDefinition): void {
    this.byKey.delete(getDefinitionKey(definition));
    this.ranked = undefined;
  }

  findExchangePolicy(name: string): PolicyDefinition | undefined {
    return name === '' ? undefined : this.find(name, false, ['all', 'exchanges']);
  }

  /** `isApplicable` is called only for policies that match the queue. */
  findQueuePolicy(
    name: string,
    type: string,
    operator: boolean,
    isApplicable: PolicyFilter,
  ): PolicyDefinition | undefined {
    return this.find(name, operator, ['all', 'queues', scopesByQueueType.get(type)], isApplicable);
  }

  private find(
    name: string,
    operator: boolean,
    scopes: (string | undefined)[],
    isApplicable?: PolicyFilter,
  ): PolicyDefinition | undefined {
    // Ties are broken by name, so that every node and every restart selects the same policy.
    this.ranked ??= [...this.byKey.values()].sort(
      ({ definition: a }, { definition: b }) => b.priority - a.priority || (a.name < b.name ? -1 : 1),
    );
    return this.ranked.find(
      ({ definition, pattern }) =>
        definition.operator === operator &&
        scopes.includes(definition.applyTo) &&
        pattern.test(name) &&
        (isApplicable?.(definition) ?? true),
    )?.definition;
  }
}
