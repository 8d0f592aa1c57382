import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { formatHexDump, indentJson, isReadable, decodeUtf8 } from '../../web-ui/messages/payload.ts';

const formatIndented = (text: string) =>
  indentJson(text)
    ?.map((token) => token.text)
    .join('');

test('JSON is laid out as JSON.stringify would', async () => {
  const assertMatchesStringify = (value) =>
    assert.is(formatIndented(JSON.stringify(value)), JSON.stringify(value, null, 2));
  await fc.assert(fc.property(fc.jsonValue({ maxDepth: 6 }), assertMatchesStringify), { seed: 1 });
});

test('JSON keeps large numbers and repeated keys, and other text is not taken for it', () => {
  assert.is(formatIndented('{"id":9007199254740993,"id":1.0}'), '{\n  "id": 9007199254740993,\n  "id": 1.0\n}');
  assert.is(formatIndented('{"id":'), undefined);
});

test('text truncated inside a character is still text, and bytes are not', () => {
  assert.is(decodeUtf8(Buffer.from('café').subarray(0, 4)), 'caf');
  assert.ok(isReadable('one\r\n\ttwo'));
  assert.not.ok(isReadable(decodeUtf8(Buffer.from([0xff, 0x41]))));
});

test('a hex dump gives offsets, bytes and letters', () => {
  const [, second] = formatHexDump(Buffer.from('0123456789abcdefA\0')).split('\n');
  assert.is(second, `000010  ${'41 00'.padEnd(48)} A.`);
});

test.run();
