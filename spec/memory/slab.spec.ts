import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { GrowableBuffer } from '../../lib/memory/growable-buffer.ts';
import { Slab } from '../../lib/memory/slab.ts';
import { SEED, createSeededRandom } from '../support/random.ts';

const settings = { seed: SEED, numRuns: 300 };
const randomData = createSeededRandom().bytes(4000);

test('a slab is as large as requested, and at most a quarter larger', async () => {
  const sizes = fc
    .tuple(fc.integer({ min: 10, max: 23 }), fc.nat())
    .map(([power, rest]) => 2 ** power + (rest % 2 ** power));
  const property = fc.property(sizes, (bytes) => {
    const slab = Slab.acquire(bytes);
    assert.ok(slab.bytes.length >= bytes && slab.bytes.length <= 1.25 * bytes);
    slab.release();
  });
  await fc.assert(property, settings);
});

test('a copy changes its range and nothing else', async () => {
  const property = fc.property(fc.nat(300), fc.nat(300), fc.nat(300), (from, length, to) => {
    const source = randomData.subarray(7);
    const expected = Buffer.alloc(700, 1);
    const target = Slab.wrap(Buffer.alloc(703, 1).subarray(3));
    source.copy(expected, to, from, from + length);
    target.copyFrom(Slab.wrap(source), from, length, to);
    assert.ok(target.bytes.equals(expected));
  });
  await fc.assert(property, settings);
});

test('a copy that runs past the end of either slab throws, and is not truncated', () => {
  const [short, long] = [300, 600].map((bytes) => Slab.wrap(Buffer.alloc(bytes)));
  const isRangeError = (error) => error instanceof RangeError;
  for (const length of [4, 100, 200]) {
    assert.throws(() => long.copyFrom(short, 301 - length, length, 0), isRangeError);
    assert.throws(() => short.copyFrom(long, 0, length, 301 - length), isRangeError);
  }
});

test('a slab is reused only after its last release', async () => {
  const steps = fc.array(fc.tuple(fc.constantFrom('acquire', 'retain', 'release', 'release', 'trim'), fc.nat()), {
    maxLength: 100,
    size: 'max',
  });
  const property = fc.property(steps, (actions) => {
    const acquired: Slab[] = [];
    for (const [action, number] of actions) {
      if (action === 'acquire') {
        const slab = Slab.acquire(number % 3000);
        assert.not(acquired.includes(slab));
        acquired.push(slab);
      } else if (action === 'trim') Slab.trimPool();
      else if (acquired.length > 0 && action === 'release') acquired.splice(number % acquired.length, 1)[0].release();
      else if (acquired.length > 0) acquired[acquired.push(acquired[number % acquired.length]) - 1].retain();
      assert.ok(acquired.every((slab) => slab.bytes.length > 0));
    }
    for (const slab of acquired) slab.release();
  });
  await fc.assert(property, settings);
});

test('slabs of the size in use are reused, although those of earlier traffic have filled the pool', () => {
  const acquireAndRelease = (count: number, bytes: number) => {
    const slabs = Array.from({ length: count }, () => Slab.acquire(bytes));
    for (const slab of slabs) slab.release();
    return new Set(slabs);
  };
  acquireAndRelease(1, 320 << 10);
  acquireAndRelease(100, 896 << 10);
  const previousSlabs = acquireAndRelease(50, 320 << 10);
  assert.is(acquireAndRelease(50, 320 << 10).intersection(previousSlabs).size, 50);
});

test('a GrowableBuffer keeps its bytes through growing and dropping', async () => {
  const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(1000), fc.nat(3000)), { maxLength: 30, size: 'max' });
  const property = fc.property(steps, (actions) => {
    const buffer = new GrowableBuffer();
    let expected = Buffer.alloc(0);
    for (const [appends, from, length] of actions) {
      if (appends) {
        assert.is(buffer.append(Slab.wrap(randomData), from, length), expected.length);
        expected = Buffer.concat([expected, randomData.subarray(from, from + length)]);
      } else {
        buffer.dropBefore(Math.min(length, expected.length));
        expected = expected.subarray(length);
      }
      assert.ok(buffer.slab.bytes.subarray(0, buffer.length).equals(expected));
    }
    buffer.clear();
  });
  await fc.assert(property, settings);
});

test.run();
