import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { encodeFrame } from '../../../conformance/raw/frames.ts';
import { Slab } from '../../../lib/memory/slab.ts';
import { ByteReader } from '../../../lib/message/byte-reader.ts';
import { encodeFields, type FieldTable, findField, readFields } from '../../../lib/message/field-table.ts';
import { FrameReader } from '../../../lib/protocols/amqp091/frames.ts';
import { methodTable } from '../../../lib/protocols/amqp091/method-table.ts';
import { decodeMethod, encodeMethod, type Method } from '../../../lib/protocols/amqp091/methods.ts';
import { checkProperties, decodeProperties, editProperties } from '../../../lib/message/properties.ts';
import { encodeProperties, type Properties, propertyFlags } from '../../../lib/message/properties.ts';
import { SEED } from '../../support/random.ts';

fc.configureGlobal({ seed: SEED, numRuns: 300 });

/** Decoded tables have no prototype, which is no part of their value. */
const assertSame = (actual: unknown, expected: unknown) => assert.is(JSON.stringify(actual), JSON.stringify(expected));
const fitsShortString = (text: string) => Buffer.byteLength(text) <= 255;
const createUnsignedArbitrary = (bits: number) => fc.integer({ min: 0, max: 2 ** bits - 1 });
const createSignedArbitrary = (bits: number) => fc.integer({ min: -(2 ** (bits - 1)), max: 2 ** (bits - 1) - 1 });
const createInt64Arbitrary = (min: bigint) =>
  fc.bigInt({ min, max: min + 2n ** 64n - 1n }).map((n) => (Number.isSafeInteger(Number(n)) ? Number(n) : `${n}`));
const toJsonFloat = (value: number) => (Number.isFinite(value) ? value : `${value}`);
const text = fc.string({ unit: 'binary' });
const shortString = fc.oneof(text.filter(fitsShortString), fc.constantFrom('__proto__', 'CC', 'x'.repeat(255)));
const bytes = fc.uint8Array({ maxLength: 40 }).map((array) => Buffer.from(array));

const { table } = fc.letrec((tie) => ({
  table: fc.dictionary(shortString, tie('field'), { maxKeys: 4 }) as fc.Arbitrary<FieldTable>,
  field: fc.oneof(
    { maxDepth: 3 },
    ...Object.entries({
      V: fc.constant(null),
      t: fc.boolean(),
      b: createSignedArbitrary(8),
      B: createUnsignedArbitrary(8),
      s: createSignedArbitrary(16),
      u: createUnsignedArbitrary(16),
      I: createSignedArbitrary(32),
      i: createUnsignedArbitrary(32),
      l: createInt64Arbitrary(-(2n ** 63n)),
      L: createInt64Arbitrary(-(2n ** 63n)),
      T: createInt64Arbitrary(0n),
      f: fc.float().map(toJsonFloat),
      d: fc.double().map(toJsonFloat),
      D: fc.record({ scale: createUnsignedArbitrary(8), digits: createUnsignedArbitrary(32) }),
      S: text,
      x: bytes.map((buffer) => buffer.toString('latin1')),
      A: fc.array(tie('field'), { maxLength: 3 }),
      F: tie('table'),
    }).map(([type, value]) => (value as fc.Arbitrary<unknown>).map((generated) => ({ type, value: generated }))),
  ),
}));

const DOMAINS = {
  bit: fc.boolean(),
  octet: createUnsignedArbitrary(8),
  short: createUnsignedArbitrary(16),
  long: createUnsignedArbitrary(32),
  longlong: fc.maxSafeNat(),
  shortstr: shortString,
  longstr: bytes,
  table,
};
const PROPERTY_VALUES = {
  headers: table,
  deliveryMode: createUnsignedArbitrary(8),
  priority: createUnsignedArbitrary(8),
  timestamp: fc.maxSafeNat(),
};
const properties = fc.record(
  Object.fromEntries(Object.keys(propertyFlags).map((name) => [name, PROPERTY_VALUES[name] ?? shortString])),
  { requiredKeys: [] },
) as fc.Arbitrary<Properties>;

test('a table of any fields round-trips, and each field can be found alone', async () => {
  const roundTrip = fc.property(table, (original) => {
    const encoded = encodeFields(original);
    assertSame(readFields(new ByteReader(encoded)), original);
    for (const [name, field] of Object.entries(original))
      assertSame(findField(encoded, 0, encoded.length, name), field);
  });
  await fc.assert(roundTrip);
});

test('every method round-trips', async () => {
  for (const [name, [, , fields]] of Object.entries(methodTable)) {
    const values = Object.entries(fields).map(([field, domain]) => [field, DOMAINS[domain]]);
    const methods = fc.record({ name: fc.constant(name), ...Object.fromEntries(values) }) as fc.Arbitrary<Method>;
    const roundTrip = fc.property(methods, (method) => {
      const frame = encodeMethod(7, method);
      assertSame(decodeMethod(frame, 7, frame.length - 1), method);
    });
    await fc.assert(roundTrip, { numRuns: 20 });
  }
});

test('properties round-trip, and an edit changes only what it names', async () => {
  const roundTrip = fc.property(properties, shortString, (original, messageId) => {
    const encoded = encodeProperties(original);
    const hasRouteHeaders = checkProperties(Slab.wrap(encoded), 0, encoded.length);
    assert.is(hasRouteHeaders, Object.hasOwn(original.headers ?? {}, 'CC'));
    assertSame(decodeProperties(encoded), original);
    const expected = encodeProperties({ ...original, messageId, expiration: undefined });
    assert.equal(editProperties(encoded, { messageId, expiration: null }), expected);
  });
  await fc.assert(roundTrip);
});

test('a stream that is split at any byte gives the same frames', async () => {
  const frames = fc.array(fc.tuple(createUnsignedArbitrary(8), createUnsignedArbitrary(16), bytes), {
    minLength: 1,
    maxLength: 4,
  });
  const splitAnywhere = fc.property(frames, (sent) => {
    const stream = Buffer.concat(sent.map((frame) => encodeFrame(...frame)));
    for (let splitOffset = 0; splitOffset <= stream.length; splitOffset++) {
      const received: unknown[] = [];
      const onFrame = (type, channel, input, start, end) =>
        received.push([type, channel, Buffer.from(input.bytes.subarray(start, end))]);
      const reader = new FrameReader({ onFrame }, 4096);
      for (const chunk of [stream.subarray(0, splitOffset), stream.subarray(splitOffset)]) {
        const input = Buffer.from(chunk);
        reader.read(Slab.wrap(input), 0, input.length);
        input.fill(0xaa); // The next read reuses the buffer.
      }
      assertSame(received, sent);
    }
  });
  await fc.assert(splitAnywhere, { numRuns: 100 });
});

test.run();
