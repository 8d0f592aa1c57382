import { AmqpError } from '../../message/amqp-error.ts';
import type { Field, FieldTable } from '../../message/field-table.ts';
import { canonicalizeField, fieldTypeNames, getStringValue } from '../../message/field-values.ts';

function createInequivalentError(
  name: string,
  resourceDescription: string,
  received: string,
  current: string,
): AmqpError {
  return new AmqpError(
    'PRECONDITION_FAILED',
    `inequivalent arg '${name}' for ${resourceDescription}: received ${received} but current is ${current}`,
  );
}

export function requireSameValue(
  name: string,
  resourceDescription: string,
  received: string | boolean,
  current: string | boolean,
): void {
  if (received !== current) throw createInequivalentError(name, resourceDescription, `'${received}'`, `'${current}'`);
}

function describeField(field: Field | undefined, other: Field | undefined): string {
  if (!field) return 'none';
  const value = `'${getStringValue(field) ?? canonicalizeField(field)}'`;
  return other ? value : `the value ${value} of type '${fieldTypeNames[field.type]}'`;
}

/** Compares only the arguments in `names`. */
export function requireSameArguments(
  names: Iterable<string>,
  resourceDescription: string,
  received: FieldTable,
  current: FieldTable,
): void {
  for (const name of names) {
    const [currentField, receivedField]: (Field | undefined)[] = [current[name], received[name]];
    if ((currentField && canonicalizeField(currentField)) === (receivedField && canonicalizeField(receivedField)))
      continue;
    throw createInequivalentError(
      name,
      resourceDescription,
      describeField(receivedField, currentField),
      describeField(currentField, receivedField),
    );
  }
}
