import { cpSync, readdirSync, readFileSync, rmSync, truncateSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { openCatalog } from '../../../lib/storage/catalog/open-catalog.ts';
import { CATALOG_DIRECTORIES } from '../../../lib/storage/format.ts';
import { expectRejection } from '../../support/wait-until.ts';
import { createSeededRandom } from '../../support/random.ts';
import { createTempDirectory } from '../../support/temp-files.ts';
import { flipBit } from '../support/corruption.ts';

/** `FLIPS=300 npm run spec -- storage/catalog` searches longer. */
const FLIPS = Number(process.env.FLIPS ?? 8);
const PREFIXES = ['a/', 'b/', 'c/'];
const random = createSeededRandom();
const original = createTempDirectory();
const expected = new Map<string, unknown>();

async function openWithReports(root: string, repair = false) {
  const reports: string[] = [];
  const catalog = await openCatalog(root, {
    repair,
    onCorruption: ({ file }) => reports.push(`damaged ${file}`),
    onTornWrite: (file) => reports.push(`torn ${file}`),
  });
  return { catalog, reports };
}

/** Checks that the directory holds what it should, and returns what was reported. */
async function verifyCatalog(root: string, repair = false) {
  const { catalog, reports } = await openWithReports(root, repair);
  const actual = new Map<string, unknown>();
  try {
    for (const prefix of PREFIXES) await catalog.read(prefix, (key, value) => actual.set(key, value));
  } finally {
    await catalog.close();
  }
  assert.equal(Object.fromEntries(actual), Object.fromEntries(expected));
  return reports;
}

function createCorruptCopy(directories: string[], name: RegExp, corrupt: (path: string) => void) {
  const root = createTempDirectory();
  cpSync(original, root, { recursive: true });
  for (const directory of directories) {
    corrupt(
      join(
        root,
        directory,
        readdirSync(join(root, directory)).find((fileName) => name.test(fileName))!,
      ),
    );
  }
  return root;
}

// A second opening turns the log of the first into a table.
test.before(async () => {
  for (let openCount = 0; openCount < 2; openCount++) {
    const { catalog } = await openWithReports(original);
    for (let write = 0; write < 20; write++) {
      const changes = Array.from({ length: 20 }, () => {
        const value = random.chance(0.2) ? undefined : random.bytes(60).toString('hex');
        return [`${random.pick(PREFIXES)}${random.integer(0, 200)}`, value] as const;
      });
      for (const [key, value] of changes) {
        if (value === undefined) expected.delete(key);
        else expected.set(key, value);
      }
      await catalog.write(changes);
    }
    await catalog.close();
  }
});

test('a flipped bit in any file of one copy changes nothing that is read', async () => {
  for (const name of [/\.log$/, /\.ldb$/, /^MANIFEST/, /^CURRENT/]) {
    let reported = 0;
    for (let flip = 0; flip < FLIPS; flip++) {
      const directory = random.pick(CATALOG_DIRECTORIES);
      const root = createCorruptCopy([directory], name, (path) =>
        flipBit(path, random.fraction(), random.integer(0, 7)),
      );
      const reports = await verifyCatalog(root).catch((error) => {
        assert.match(error.message, "run 'leveret repair'");
        return verifyCatalog(root, true);
      });
      for (const report of reports) assert.match(report, directory);
      reported += reports.length;
      assert.equal(await verifyCatalog(root), []);
      rmSync(root, { recursive: true });
    }
    assert.ok(reported > 0, `nothing was reported of ${name}`);
  }
});

test('a copy that lacks a file, or its last writes, is reported and restored', async () => {
  const truncateFile = (path: string) => truncateSync(path, 5000);
  const removeDirectory = (path: string) => rmSync(join(path, '..'), { recursive: true });
  const cases = [/\.log$/, /\.ldb$/, /^MANIFEST/, /^CURRENT/].map((name) => [name, rmSync] as const);
  for (const [name, corrupt] of [...cases, [/\.log$/, truncateFile], [/\.log$/, removeDirectory]] as const) {
    const root = createCorruptCopy(['catalog-a'], name, corrupt);
    assert.equal(await verifyCatalog(root), ['damaged catalog-a']);
    assert.equal(await verifyCatalog(root), []);
  }
});

test('a write that reached only one copy is completed', async () => {
  const root = createCorruptCopy(['catalog-b'], /\.log$/, (path) =>
    writeFileSync(path, readFileSync(path).subarray(0, -1)),
  );
  assert.equal(await verifyCatalog(root), ['torn catalog-b']);
  assert.equal(readdirSync(root), CATALOG_DIRECTORIES);
});

test('with both copies corrupt every start is rejected, and their tables stay', async () => {
  for (const name of [/^CURRENT/, /^MANIFEST/]) {
    const root = createCorruptCopy(CATALOG_DIRECTORIES, name, rmSync);
    for (const repair of [false, true])
      assert.match((await expectRejection(openWithReports(root, repair))).message, 'both catalogs');
    assert.ok(readdirSync(join(root, 'catalog-a')).some((fileName) => fileName.endsWith('.ldb')));
  }
});

test('two logs that have both lost an early write fail verification', async () => {
  const root = createCorruptCopy(CATALOG_DIRECTORIES, /\.log$/, (path) => flipBit(path, 0.1));
  for (const repair of [false, true])
    assert.match((await expectRejection(openWithReports(root, repair))).message, 'checksum mismatch');
});

test.run();
