// Keys, ids and header values are arbitrary bytes, and the broker handles them as strings. Each byte outside a valid
// UTF-8 sequence becomes the lone surrogate U+DC00 + byte, as in Python's `surrogateescape`. Valid UTF-8 never decodes
// to a lone surrogate, so two such strings are equal exactly when their bytes are. `JSON.stringify` preserves them.

const ESCAPE_BASE = 0xdc00;
const ESCAPED_BYTE = /[\udc80-\udcff]/gu;
/** By the length of a UTF-8 sequence. A lower code point is an overlong encoding. */
const MIN_CODE_POINTS = [0, 0, 0x80, 0x800, 0x10000];

/** Returns the code point of the valid sequence of `length` bytes at `offset`, or -1. */
function readCodePoint(bytes: Buffer, offset: number, length: number): number {
  if (length < 2 || length > 4 || offset + length > bytes.length) return -1;
  let codePoint = bytes[offset] & (0x7f >> length);
  for (let index = offset + 1; index < offset + length; index++) {
    if (bytes[index] >> 6 !== 0b10) return -1;
    codePoint = (codePoint << 6) | (bytes[index] & 0x3f);
  }
  const isSurrogate = codePoint >> 11 === 0xd800 >> 11;
  return codePoint < MIN_CODE_POINTS[length] || codePoint > 0x10ffff || isSurrogate ? -1 : codePoint;
}

function decodeWithEscapes(bytes: Buffer): string {
  const units = new Uint16Array(bytes.length);
  let unitCount = 0;
  for (let offset = 0; offset < bytes.length;) {
    const byte = bytes[offset];
    const length = Math.clz32(~byte << 24);
    const codePoint = readCodePoint(bytes, offset, length);
    offset += codePoint < 0 ? 1 : length;
    if (codePoint < 0) units[unitCount++] = byte < 0x80 ? byte : ESCAPE_BASE + byte;
    else if (codePoint < 0x10000) units[unitCount++] = codePoint;
    else {
      units[unitCount++] = 0xd800 + ((codePoint - 0x10000) >> 10);
      units[unitCount++] = 0xdc00 + (codePoint & 0x3ff);
    }
  }
  return Buffer.from(units.buffer, 0, 2 * unitCount).toString('utf16le');
}

/** Decodes UTF-8, and escapes every other byte. `encodeLossless` is the inverse. */
export function decodeLossless(bytes: Buffer, start = 0, end = bytes.length): string {
  const text = bytes.toString(undefined, start, end);
  return text.includes('\uFFFD') ? decodeWithEscapes(bytes.subarray(start, end)) : text;
}

/** Returns the bytes that `decodeLossless` made `text` from. */
export function encodeLossless(text: string): Buffer {
  const bytes = Buffer.from(text);
  if (text.isWellFormed()) return bytes;
  // Each lone surrogate was encoded as the three bytes of U+FFFD. Compact in place, restoring the escaped bytes.
  let length = 0;
  for (let index = 0, offset = 0; index < text.length; index++) {
    const codePoint = text.codePointAt(index)!;
    const end = offset + Math.max(1, Math.clz32(~bytes[offset] << 24));
    if (codePoint >> 7 === (ESCAPE_BASE + 0x80) >> 7) bytes[length++] = codePoint - ESCAPE_BASE;
    else while (offset < end) bytes[length++] = bytes[offset++];
    offset = end;
    if (codePoint > 0xffff) index++;
  }
  return bytes.subarray(0, length);
}

/** Whether `text` is what `decodeLossless` gives for some bytes. A string from JSON can hold other lone surrogates. */
export const isLosslessText = (text: string): boolean =>
  text.isWellFormed() || decodeLossless(encodeLossless(text)) === text;

/** Returns well-formed text for people and for strict JSON parsers, with each escaped byte as `\xNN`. */
export function formatForDisplay(text: string): string {
  if (text.isWellFormed()) return text;
  const formatByte = (escape: string): string => `\\x${(escape.charCodeAt(0) - ESCAPE_BASE).toString(16)}`;
  return text.replace(ESCAPED_BYTE, formatByte).toWellFormed();
}
