import { isDeepStrictEqual } from 'node:util';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { parseLargeJson } from '../../../lib/management/http/large-json.ts';
import { expectRejection } from '../../support/wait-until.ts';

const items = Array.from({ length: 10_000 }, (_, index) => ({
  name: `é],"{\\${index}\\`,
  nested: [[index, null], {}],
}));

test('long lists parse to the same value as with JSON.parse', async () => {
  for (const value of [{ a: items, b: { c: items }, d: [], e: items.map(({ name }) => name) }, [items, items], items]) {
    for (const indent of [0, 2]) {
      assert.ok(isDeepStrictEqual(await parseLargeJson(Buffer.from(JSON.stringify(value, null, indent)), 'it'), value));
    }
  }
});

test('a syntax error reports its line number in any segment', async () => {
  const lines = ['{"a": [', ...items.map((item) => `${JSON.stringify(item)},`), '{"last": 1}]}'];
  for (const index of [1, 5000, lines.length - 1]) {
    const text = lines.with(index, lines[index].replace(':', ';')).join('\n');
    assert.match(
      (await expectRejection(parseLargeJson(Buffer.from(text), 'it'))).message,
      new RegExp(`on line ${index + 1}$`),
    );
  }
});

test.run();
