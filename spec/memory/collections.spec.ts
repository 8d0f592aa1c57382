import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { Heap } from '../../lib/memory/heap.ts';
import { SequenceMap } from '../../lib/memory/sequence-map.ts';
import { SmallMap } from '../../lib/memory/small-map.ts';
import { SEED } from '../support/random.ts';

const settings = { seed: SEED, numRuns: 300 };

test('a heap pops its items in ascending order, whatever the order of pushes and pops', async () => {
  const steps = fc.array(fc.option(fc.nat(50), { freq: 3 }), { maxLength: 200, size: 'max' });
  const property = fc.property(steps, (ranks) => {
    const heap = new Heap<number>((rank) => rank);
    const sorted: number[] = [];
    for (const rank of ranks) {
      if (rank === null) assert.is(heap.pop(), sorted.shift());
      else {
        heap.push(rank);
        sorted.splice(sorted.findLastIndex((other) => other <= rank) + 1, 0, rank);
      }
      assert.equal([heap.size, heap.peek()], [sorted.length, sorted[0]]);
    }
  });
  await fc.assert(property, settings);
});

test('a SequenceMap behaves like a sorted list, also when a removed key is used again', async () => {
  const action = fc.constantFrom('push', 'push', 'push', 'push', 'skip', 'remove', 'remove', 'range', 'drain');
  const steps = fc.array(fc.tuple(action, fc.nat(1000), fc.nat(6)), { maxLength: 300, size: 'max' });
  const property = fc.property(steps, (actions) => {
    const map = new SequenceMap<number>();
    let keys: number[] = [];
    for (const [name, keySeed, span] of actions) {
      const next = (keys.at(-1) ?? -1) + 1;
      const key = keySeed % (next + 2);
      if (name === 'push' || name === 'skip') {
        keys.push(name === 'skip' ? next + span : next);
        map.push(keys.at(-1)!, keys.at(-1)!);
      } else if (name === 'remove') {
        assert.is(map.remove(key), keys.includes(key) ? key : undefined);
        keys = keys.filter((other) => other !== key);
      } else if (name === 'range') {
        const removed: number[] = [];
        map.removeRange(key, key + span, (item) => removed.push(item));
        assert.equal(
          removed,
          keys.filter((other) => other >= key && other < key + span),
        );
        keys = keys.filter((other) => !removed.includes(other));
      } else if (span === 0) {
        assert.equal(map.drain(), keys.splice(0));
      }
      assert.equal([map.size, map.firstKey], [keys.length, keys[0] ?? Infinity]);
      assert.is(
        map.get(key),
        keys.find((other) => other === key),
      );
      assert.is(
        map.getCeilingItem(key),
        keys.find((other) => other >= key),
      );
    }
  });
  await fc.assert(property, settings);
});

test('a SequenceMap can be emptied by a range and filled again, at any size', () => {
  const map = new SequenceMap<number>();
  for (const count of [10, 50_000, 10]) {
    for (let key = 0; key < count; key++) map.push(key, key);
    let removed = 0;
    map.removeRange(0, Infinity, (item) => assert.is(item, removed++));
    assert.equal([removed, map.size], [count, 0]);
  }
});

test('a SmallMap behaves like a Map', async () => {
  const steps = fc.array(fc.tuple(fc.constantFrom('', 'a', 'b'), fc.option(fc.nat(), { freq: 2 })));
  const property = fc.property(steps, (changes) => {
    const maps = [new SmallMap<string, number>(), new Map<string, number>()];
    for (const [key, value] of changes) {
      const [small, plain] = maps.map((map) => {
        if (value === null) map.delete(key);
        else map.set(key, value);
        return [map.size, map.get('a'), map.has(''), [...map], [...map.keys()], [...map.values()]];
      });
      assert.equal(small, plain);
    }
  });
  await fc.assert(property, settings);
});

test.run();
