import { createHook } from 'node:async_hooks';
import { createHash, randomBytes, scryptSync } from 'node:crypto';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { hashPassword, verifyPassword } from '../../lib/auth/passwords.ts';

/** As read from disk after a restart: this process has never seen its password. */
function createStoredCredential(password: string) {
  const salt = randomBytes(16);
  const key = scryptSync(password, salt, 32, { N: 32_768, maxmem: 2 ** 26 });
  const hash = Buffer.concat([salt, key]).toString('base64');
  return { algorithm: 'leveret_password_hashing_scrypt', hash };
}

/** Counts the scrypt jobs that Node submits to the thread pool. */
async function countScryptCalls(action: () => Promise<unknown>) {
  const running = new Set<number>();
  const counts = { total: 0, maxConcurrent: 0 };
  const hook = createHook({
    init(id, type) {
      if (type !== 'SCRYPTREQUEST') return;
      counts.total++;
      counts.maxConcurrent = Math.max(counts.maxConcurrent, running.add(id).size);
    },
    before: (id) => void running.delete(id),
  }).enable();
  await action();
  hook.disable();
  return counts;
}

test('a new hash is salted, and matches only its password', async () => {
  const [first, second] = [await hashPassword('sésame'), await hashPassword('sésame')];
  assert.is.not(first.hash, second.hash);
  const stored = Buffer.from(first.hash, 'base64');
  const key = scryptSync('sésame', stored.subarray(0, 16), 32, { N: 32_768, maxmem: 2 ** 26 });
  assert.equal(stored.subarray(16), key);
  assert.is(await verifyPassword(first, 'sésame'), true);
  assert.is(await verifyPassword(first, 'sesame'), false);
});

test("RabbitMQ's hashes log in", async () => {
  const salt = Buffer.from('908dc60a', 'hex');
  for (const digest of ['sha256', 'sha512', 'md5']) {
    const hash = Buffer.concat([salt, createHash(digest).update(salt).update('tést').digest()]);
    const algorithm = `rabbit_password_hashing_${digest}`;
    const credential = { algorithm, hash: hash.toString('base64') };
    assert.is(await verifyPassword(credential, 'tést'), true);
    assert.is(await verifyPassword(credential, 'test'), false);
  }
});

test('an empty hash or an unknown algorithm matches nothing', async () => {
  for (const algorithm of ['rabbit_password_hashing_md5', 'leveret_password_hashing_scrypt', '']) {
    assert.is(await verifyPassword({ algorithm, hash: '' }, ''), false);
  }
});

test('10,000 simultaneous logins cost one scrypt call, and later attempts none', async () => {
  const credential = createStoredCredential('right');
  const counts = await countScryptCalls(async () => {
    const logins = Array.from({ length: 10_000 }, (_, index) =>
      verifyPassword(credential, 'right', `client ${index % 500}`),
    );
    assert.ok((await Promise.all(logins)).every(Boolean));
    assert.is(await verifyPassword(credential, 'wrong'), false);
  });
  assert.is(counts.total, 1);
});

test('a flood of wrong passwords takes one thread, and others are served in between', async () => {
  const [flooded, other] = [createStoredCredential('right'), createStoredCredential('right')];
  const counts = await countScryptCalls(async () => {
    const flood = Array.from({ length: 1000 }, (_, n) => verifyPassword(flooded, `${n}`, 'noisy'));
    const untilOther = await countScryptCalls(async () => {
      assert.is(await verifyPassword(other, 'right', 'noisy'), true);
    });
    assert.ok(untilOther.total <= 2);
    assert.is(await verifyPassword(flooded, 'right', 'quiet'), true);
    assert.not.ok((await Promise.all(flood)).some(Boolean));
  });
  assert.is(counts.maxConcurrent, 1);
  assert.ok(counts.total <= 5);
});

test('wrong passwords from the same address, before or after it, do not cause the correct one to be rejected', async () => {
  for (const correctIndex of [0, 999]) {
    const credential = createStoredCredential('right');
    const counts = await countScryptCalls(async () => {
      const checks = Array.from({ length: 1000 }, (_, index) =>
        verifyPassword(credential, index === correctIndex ? 'right' : `${index}`, 'shared address'),
      );
      const results = await Promise.all(checks);
      assert.equal([results.indexOf(true), results.lastIndexOf(true)], [correctIndex, correctIndex]);
    });
    assert.ok(counts.total <= 2);
  }
});

test.run();
