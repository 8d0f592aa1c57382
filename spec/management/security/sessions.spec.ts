import { test } from 'uvu';
import * as assert from 'uvu/assert';
import type { Management } from '../../../lib/management/management.ts';
import { ClusterSessions } from '../../../lib/management/security/cluster-sessions.ts';
import { computeSessionKey, ConsoleSessionStore } from '../../../lib/management/security/sessions.ts';
import type { Store } from '../../../lib/storage/store.ts';

const createSessionStore = (writeValues = async () => {}) =>
  ConsoleSessionStore.load({ async readMetadata() {}, writeMetadata: writeValues } as unknown as Store);

test('a node sends no RPC for its own sessions, and stores nothing for an unknown token', async () => {
  const [rpcNames, written]: unknown[][] = [[], []];
  const cluster = {
    listOtherNodes: () => [{ name: 'unreachable', running: true }],
    callNode: (_node, { name }) => Promise.reject(new Error(String(rpcNames.push(name)))),
  };
  const localSessions = await createSessionStore(async (changes = []) => void written.push(...changes));
  const sessions = new ClusterSessions({ cluster } as unknown as Management, localSessions);
  assert.not(await sessions.close('made up'));
  assert.equal([rpcNames.splice(0), written], [['closeSession'], []]);
  const token = sessions.open('ann', 'hash');
  assert.is((await sessions.find(token))?.user, 'ann');
  assert.ok(await sessions.close(token));
  assert.equal(rpcNames, []);
});

test('a logout that is not stored does not succeed, and neither does its repetition', async () => {
  const sessions = await createSessionStore(() => Promise.reject(new Error('the disk failed')));
  const key = computeSessionKey(sessions.open('ann', 'hash', 0));
  const results = await Promise.allSettled([sessions.close(key), sessions.close(key)]);
  assert.equal(
    results.map(({ status }) => status),
    ['rejected', 'rejected'],
  );
});

test("a user's oldest login is evicted by the 101st", async () => {
  const sessions = await createSessionStore();
  const keys = Array.from({ length: 102 }, (_, now) =>
    computeSessionKey(sessions.open(now === 0 ? 'bob' : 'ann', 'hash', now)),
  );
  assert.equal(
    keys.filter((key) => !sessions.find(key, 200)),
    [keys[1]],
  );
});

test("while writes stall, one user's pending logins are limited, and do not block other users", async () => {
  const disk = Promise.withResolvers<void>();
  const sessions = await createSessionStore(() => disk.promise);
  const logIn = (user: string) => sessions.find(computeSessionKey(sessions.open(user, 'hash', 0)), 0)?.user;
  for (let count = 0; count < 1000; count++) logIn('ann');
  assert.throws(() => logIn('ann'), /1000 logins of this user wait for the disk/);
  assert.is(logIn('bob'), 'bob');
  disk.resolve();
  await disk.promise;
  assert.is(logIn('ann'), 'ann');
});

test.run();
