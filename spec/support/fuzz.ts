import type { Field, FieldTable } from '../../lib/message/field-table.ts';
import { methodTable } from '../../lib/protocols/amqp091/method-table.ts';
import type { Method, MethodName } from '../../lib/protocols/amqp091/methods.ts';
import { encodeProperties, propertyFlags } from '../../lib/message/properties.ts';
import type { Random } from './random.ts';

const WORDS = ['', 'a', 'b', 'a', 'b', '#', 'a.*', 'direct', 'topic', 'headers', 'amq.fanout'];
const ODD_WORDS = ['__proto__', 'é'.repeat(127), '10', 'all', 'quorum', 'stream', 'reject-publish'];
const ARGUMENTS = (
  'message-ttl expires max-length max-length-bytes overflow max-priority priority match death ' +
  'dead-letter-exchange dead-letter-routing-key queue-type delivery-limit delay stream-offset'
).split(' ');
const FIELD_NAMES = ['a', 'CC', 'BCC', '__proto__', 'é'.repeat(127), ...ARGUMENTS.map((name) => `x-${name}`)];
const EDGE_BYTES = [0, 1, 0x7f, 0x80, 0xce, 0xff];

const randomWord = (random: Random) => random.pick(random.chance(0.85) ? WORDS : ODD_WORDS);
const createRandomList = <T>(random: Random, createItem: () => T) =>
  Array.from({ length: random.integer(0, 3) }, createItem);

function randomField(random: Random, depth: number): Field {
  const generators: (() => Field)[] = [
    () => ({ type: 'V', value: null }),
    () => ({ type: 't', value: random.chance(0.5) }),
    () => ({ type: random.pick(['b', 'B', 's', 'u', 'I', 'i'] as const), value: random.integer(0, 3) }),
    () => ({ type: random.pick(['l', 'T'] as const), value: random.pick([-1, 5, 2 ** 40, `${2n ** 63n - 1n}`]) }),
    () => ({ type: random.pick(['f', 'd'] as const), value: random.pick([0.5, -0, NaN, Infinity]) }),
    () => ({ type: 'D', value: { scale: random.integer(0, 255), digits: 12_345 } }),
    () => ({ type: random.pick(['S', 'S', 'x'] as const), value: randomWord(random) }),
    () => ({ type: 'A', value: depth > 2 ? [] : createRandomList(random, () => randomField(random, depth + 1)) }),
    () => ({ type: 'F', value: depth > 2 ? {} : randomTable(random, depth + 1) }),
  ];
  return random.pick(generators)();
}

export function randomTable(random: Random, depth = 0): FieldTable {
  return Object.fromEntries(createRandomList(random, () => [random.pick(FIELD_NAMES), randomField(random, depth)]));
}

/** Well formed, with values from a small set, so that methods meet what others declared. */
export function randomMethod(random: Random, name: MethodName): Method {
  const generators = {
    bit: () => random.chance(0.2),
    shortstr: () => randomWord(random),
    longstr: () => random.bytes(4),
    table: () => (random.chance(0.5) ? {} : randomTable(random)),
  };
  const small = () => random.pick([0, 0, 0, 1, 2, 255]);
  const fields = Object.entries(methodTable[name][2]);
  return { name, ...Object.fromEntries(fields.map(([field, domain]) => [field, (generators[domain] ?? small)()])) };
}

export function randomProperties(random: Random): Buffer {
  const values = { headers: randomTable(random), deliveryMode: 2, priority: 200, timestamp: 1, expiration: '5' };
  const names = Object.keys(propertyFlags).filter((name) => random.chance(name === 'headers' ? 0.7 : 0.15));
  return encodeProperties(Object.fromEntries(names.map((name) => [name, values[name] ?? randomWord(random)])));
}

/** A copy with one to three bytes changed, added or removed, or truncated. */
export function mutateBytes(random: Random, original: Buffer): Buffer {
  const bytes = [...original];
  for (let edits = random.integer(1, 3); edits > 0; edits--) {
    const offset = random.integer(0, bytes.length);
    const byte = random.chance(0.5) ? random.pick(EDGE_BYTES) : random.integer(0, 255);
    if (random.chance(0.7)) bytes[offset] = byte;
    else if (random.chance(0.4)) bytes.splice(offset, 0, byte);
    else bytes.splice(offset, random.pick([1, 1, Infinity]));
  }
  return Buffer.from(bytes);
}
