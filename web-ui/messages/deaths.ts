import type { Death, MessageInfo } from '../client/types.ts';

function isDeath(entry: unknown): entry is Death {
  const { queue, reason, count, time } = Object(entry) as Partial<Death>;
  return (
    typeof queue === 'string' && typeof reason === 'string' && typeof count === 'number' && typeof time === 'number'
  );
}

/** Latest first. A publisher can put anything in the header, so only a well-formed history counts. */
export function getDeaths(message: MessageInfo): Death[] {
  const header = message.properties.headers?.['x-death'];
  return Array.isArray(header) && header.every(isDeath) ? header : [];
}
