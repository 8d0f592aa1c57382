import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { getCgroupMemoryLimit } from '../../lib/memory/system-limits.ts';
import { createTempDirectory } from '../support/temp-files.ts';

function createRootDirectory(files: Record<string, string>): string {
  const rootDirectory = createTempDirectory();
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(rootDirectory, path)), { recursive: true });
    writeFileSync(join(rootDirectory, path), `${content}\n`);
  }
  return rootDirectory;
}

test("a parent's limit counts in cgroup v2", () => {
  const rootDirectory = createRootDirectory({
    'proc/self/cgroup': '0::/brokers.slice/leveret.service',
    'sys/fs/cgroup/brokers.slice/memory.max': '500000000',
    'sys/fs/cgroup/brokers.slice/leveret.service/memory.max': 'max',
    'sys/fs/cgroup/brokers.slice/leveret.service/memory.high': '600000000',
  });
  assert.is(getCgroupMemoryLimit(rootDirectory), 500_000_000);
});

test("a parent's limit counts in cgroup v1, also where only the container's own cgroup is mounted", () => {
  const rootDirectory = createRootDirectory({
    'proc/self/cgroup': '5:cpu:/other\n4:memory:/docker/1f2e\n0::/',
    'sys/fs/cgroup/memory/memory.limit_in_bytes': '300000000',
    'sys/fs/cgroup/memory/other/memory.limit_in_bytes': '1000',
  });
  assert.is(getCgroupMemoryLimit(rootDirectory), 300_000_000);
});

test('a system without cgroups has no limit', () => {
  assert.is(getCgroupMemoryLimit(createRootDirectory({})), Infinity);
});

test.run();
