import { isUtf8 } from 'node:buffer';
import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { decodeLossless, encodeLossless, formatForDisplay, isLosslessText } from '../../lib/message/lossless-text.ts';
import { SEED } from '../support/random.ts';

fc.configureGlobal({ seed: SEED, numRuns: 3000 });

const BOUNDARY_BYTES = [0, 0x7f, 0x80, 0x8f, 0x90, 0x9f, 0xa0, 0xbf, 0xc0, 0xc2, 0xe0, 0xed, 0xf0, 0xf4, 0xf5, 0xff];
const validText = fc.string({ unit: 'binary', maxLength: 4 });
const fragment = fc.oneof(
  fc.array(fc.constantFrom(...BOUNDARY_BYTES), { maxLength: 4 }).map((bytes) => Buffer.from(bytes)),
  fc.oneof(validText, fc.constant('\uFFFD')).map((text) => Buffer.from(text)),
);
const anyBytes = fc.array(fragment).map((fragments) => Buffer.concat(fragments));

test('any bytes survive decoding, JSON and encoding', () =>
  fc.assert(
    fc.property(anyBytes, (bytes) => {
      const text = JSON.parse(JSON.stringify(decodeLossless(bytes)));
      assert.ok(encodeLossless(text).equals(bytes));
      assert.ok(isLosslessText(text));
      assert.is(text.isWellFormed(), isUtf8(bytes));
      assert.ok(formatForDisplay(text).isWellFormed());
    }),
  ));

test('valid UTF-8 beside an invalid byte decodes to its usual characters', () =>
  fc.assert(
    fc.property(validText, (text) => {
      const bytes = Buffer.concat([Buffer.from(text), Buffer.of(0xff), Buffer.from(text)]);
      assert.is(formatForDisplay(decodeLossless(bytes)), `${text}\\xff${text}`);
    }),
  ));

test('a sequence is not completed by bytes past the end of the range', () => {
  assert.is(decodeLossless(Buffer.from('aé'), 0, 2), 'a\udcc3');
});

test('a string that no bytes decode to is recognized', () => {
  for (const text of ['\ud800', '\udc41', '\udcc3\udca9']) assert.not.ok(isLosslessText(text));
});

test.run();
