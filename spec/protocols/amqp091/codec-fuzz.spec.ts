// Mutated bytes may only throw an AmqpError, and what passes a check must be safe to use.
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Slab } from '../../../lib/memory/slab.ts';
import { ByteReader } from '../../../lib/message/byte-reader.ts';
import { AmqpError } from '../../../lib/message/amqp-error.ts';
import { encodeFields, readFields } from '../../../lib/message/field-table.ts';
import { canonicalizeTable, tableToJson, createStringField } from '../../../lib/message/field-values.ts';
import { FrameReader } from '../../../lib/protocols/amqp091/frames.ts';
import { methodTable } from '../../../lib/protocols/amqp091/method-table.ts';
import { decodeMethod, encodeMethod, type MethodName } from '../../../lib/protocols/amqp091/methods.ts';
import { checkProperties, decodeProperties, editProperties } from '../../../lib/message/properties.ts';
import { mutateBytes, randomMethod, randomProperties, randomTable } from '../../support/fuzz.ts';
import { createSeededRandom } from '../../support/random.ts';

const CASE_COUNT = 10_000;
const random = createSeededRandom();
const createRandomMethod = () => randomMethod(random, random.pick(Object.keys(methodTable) as MethodName[]));

/** `use` gets what `check` accepted, and may not throw at all. */
function runFuzzCases<Checked>(
  createInput: () => Buffer,
  check: (bytes: Buffer) => Checked,
  use: (checked: Checked, bytes: Buffer) => void,
) {
  let acceptedCount = 0;
  for (let round = 0; round < CASE_COUNT; round++) {
    const bytes = mutateBytes(random, createInput());
    let wasAccepted = false;
    try {
      const checked = check(bytes);
      wasAccepted = true;
      use(checked, bytes);
      acceptedCount++;
    } catch (cause) {
      if (cause instanceof AmqpError && !wasAccepted) continue;
      throw new Error(`${String(cause)} on ${bytes.toString('hex')}`, { cause });
    }
  }
  assert.ok(acceptedCount > CASE_COUNT / 100 && acceptedCount < CASE_COUNT, `${acceptedCount} cases were accepted`);
}

test('a mutated table is rejected, or can be compared, shown and stored', () => {
  runFuzzCases(
    () => encodeFields(randomTable(random)),
    (bytes) => readFields(new ByteReader(bytes)),
    (table) => {
      JSON.stringify(tableToJson(table));
      const stored = JSON.parse(JSON.stringify(table));
      assert.is(canonicalizeTable(stored), canonicalizeTable(table));
      encodeFields(stored);
    },
  );
});

test('a mutated method is rejected, or can be re-encoded', () => {
  runFuzzCases(
    () => encodeMethod(1, createRandomMethod()).subarray(7, -1),
    (bytes) => decodeMethod(bytes),
    (method) => encodeMethod(1, method),
  );
});

test('mutated properties are rejected, or can be read and edited', () => {
  runFuzzCases(
    () => randomProperties(random),
    (bytes) => checkProperties(Slab.wrap(bytes), 0, bytes.length),
    (_, bytes) => {
      decodeProperties(bytes);
      const edited = editProperties(bytes, { expiration: null, headers: { added: createStringField('x') } });
      checkProperties(Slab.wrap(edited), 0, edited.length);
      assert.equal(decodeProperties(edited).headers!.added, createStringField('x'));
    },
  );
});

test('a mutated stream gives the same frames and error however it is split into reads', () => {
  function readFrames(stream: Buffer, nextReadBytes: () => number) {
    const frames: string[] = [];
    const onFrame = (type, channel, input, start, end) =>
      frames.push(`${type} ${channel} ${input.bytes.toString('hex', start, end)}`);
    const reader = new FrameReader({ onFrame }, 4096);
    try {
      for (let offset = 0; offset < stream.length;) {
        const chunk = stream.subarray(offset, (offset += nextReadBytes()));
        reader.read(Slab.wrap(chunk), 0, chunk.length);
      }
    } catch (error) {
      assert.instance(error, AmqpError);
      frames.push(String(error));
    }
    return frames;
  }
  for (let round = 0; round < CASE_COUNT / 5; round++) {
    const stream = mutateBytes(random, Buffer.concat([1, 2, 3].map((n) => encodeMethod(n, createRandomMethod()))));
    const expected = readFrames(stream, () => stream.length);
    assert.equal(
      readFrames(stream, () => random.integer(1, 20)),
      expected,
    );
  }
});

test.run();
