import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { type MemoryHolder, STALL_TIMEOUT_MS, StallDetector } from '../../lib/runtime/stall-detector.ts';

const MIB = 2 ** 20;
const TOLERATED_BYTES = 10 * MIB;

type Scenario = Record<string, { mib: number; state?: MemoryHolder['state']; isExclusive?: true; isActive?: true }>;

/** Returns the names of the holders that a little over one timeout of contention evicts, in order. */
function findEvicted(scenario: Scenario): string[] {
  const detector = new StallDetector();
  const evicted: string[] = [];
  let now = 0;
  for (const [name, { mib, state = 'running', isExclusive = false, isActive }] of Object.entries(scenario)) {
    const holder: MemoryHolder = {
      heldBytes: mib * MIB,
      state,
      isExclusive,
      get progressBytes() {
        return isActive ? now * 1000 : now;
      },
      evict: () => (evicted.push(name), detector.holders.delete(holder)),
    };
    detector.holders.add(holder);
  }
  for (; now < 1.5 * STALL_TIMEOUT_MS; now += 100) detector.evictStalledHolders(now, TOLERATED_BYTES);
  return evicted;
}

test('idle holders are evicted, the largest first, until the rest are tolerated', () => {
  const scenario: Scenario = {
    small: { mib: 1 },
    medium: { mib: 20 },
    large: { mib: 50 },
    active: { mib: 90, isActive: true },
    throttled: { mib: 90, state: 'throttled' },
  };
  assert.equal(findEvicted(scenario), ['large', 'medium']);
});

test('an idle exclusive holder is evicted however little it holds', () => {
  assert.equal(findEvicted({ other: { mib: 2 }, exclusive: { mib: 1, isExclusive: true } }), ['exclusive']);
});

test('waiting holders are evicted only in a deadlock, and one at a time', () => {
  const waiting: Scenario = { first: { mib: 40, state: 'waiting' }, second: { mib: 30, state: 'waiting' } };
  assert.equal(findEvicted({ ...waiting, active: { mib: 5, isExclusive: true, isActive: true } }), []);
  assert.equal(findEvicted(waiting), ['first']);
});

test.run();
