import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withCluster } from '../support/cluster.ts';
import { declareAndPublish, createNumberedBodies, consumeMessages } from './support/messages.ts';

const BODIES = createNumberedBodies(3000);

/** Flips one bit of `body` in every file of `directory` that contains it. */
function corruptMessage(directory: string, body: string) {
  const files = readdirSync(directory, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile());
  const corruptedFiles = files.filter((file) => {
    const path = join(file.parentPath, file.name);
    const bytes = readFileSync(path);
    const offset = bytes.indexOf(body);
    if (offset >= 0) writeFileSync(path, bytes.fill(bytes[offset] ^ 1, offset, offset + 1));
    return offset >= 0;
  });
  assert.ok(corruptedFiles.length > 0);
}

for (const [location, signal] of [
  ['journal', 'SIGKILL'],
  ['backlog', 'SIGTERM'],
] as const) {
  test(`corruption in a leader's ${location} is repaired from a follower`, () =>
    withCluster(
      async (cluster) => {
        await cluster.node('n0').api('PUT', 'policies/%2F/both', { pattern: '', definition: { 'ha-min-in-sync': 2 } });
        await declareAndPublish(cluster.node('n0'), 'orders', BODIES.slice(0, -1));
        await declareAndPublish(cluster.node('n0'), 'orders', BODIES.slice(-1));
        const { leader, others } = await cluster.getQueueRoles('orders');
        await others[0].kill();
        await leader.kill(signal);
        corruptMessage(leader.dataDir, 'message 1234');
        await leader.restart();
        const taken = consumeMessages(leader, 'orders', BODIES.length);
        await others[0].restart();
        assert.equal(await taken, BODIES);
        assert.match(leader.output, /stored data is damaged.*orders/);
        await cluster.waitUntilHealthy();
      },
      { size: 2 },
    ));
}

test.run();
