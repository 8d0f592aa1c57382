import type { OffsetSpec } from '../../broker/queue-engine.ts';
import { parseOffsetSpec, OFFSET_SPEC_FORMS } from '../../engines/stream/offset-spec.ts';
import { createBadRequestError } from '../http/api-error.ts';

/** Parses `value` as a stream offset spec, or throws a 400 that names `field`. An offset may be a string. */
export function requireOffsetSpec(field: string, value: string | number): OffsetSpec {
  const offsetSpec = parseOffsetSpec(/^\d+$/.test(`${value}`) ? Number(value) : value);
  if (!offsetSpec) throw createBadRequestError(`${field} must be ${OFFSET_SPEC_FORMS}`);
  return offsetSpec;
}
