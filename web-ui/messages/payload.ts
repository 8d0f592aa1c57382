import type { MessageInfo } from '../client/types.ts';

const BYTES_PER_LINE = 16;
const MAX_INDENT_DEPTH = 32;

export function decodePayload({ payload, payload_encoding: encoding }: MessageInfo): Uint8Array<ArrayBuffer> {
  if (encoding === 'string') return new TextEncoder().encode(payload);
  // Many times faster than Uint8Array.from, which shows on a large download.
  const characters = atob(payload);
  const bytes = new Uint8Array(characters.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = characters.charCodeAt(index);
  return bytes;
}

/** `stream: true` omits a trailing multi-byte character that truncation split. */
export function decodeUtf8(bytes: Uint8Array): string {
  return new TextDecoder().decode(bytes, { stream: true });
}

export function isReadable(text: string): boolean {
  return !/[^\P{Cc}\t\n\r]|\uFFFD/u.test(text);
}

export function formatHexDump(bytes: Uint8Array): string {
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += BYTES_PER_LINE) {
    const line = [...bytes.subarray(offset, offset + BYTES_PER_LINE)];
    const digits = line.map((byte) => byte.toString(16).padStart(2, '0')).join(' ');
    const ascii = String.fromCharCode(...line).replaceAll(/[^ -~]/g, '.');
    lines.push(`${offset.toString(16).padStart(6, '0')}  ${digits.padEnd(BYTES_PER_LINE * 3)} ${ascii}`);
  }
  return lines.join('\n');
}

export type JsonToken = { kind: 'key' | 'string' | 'literal' | 'layout'; text: string };

/**
 * Indents JSON token by token, or returns undefined if the text is not JSON. Parsing and printing it
 * would round large numbers and drop repeated keys, and so show what the message does not say.
 */
export function indentJson(text: string): JsonToken[] | undefined {
  try {
    JSON.parse(text);
  } catch {
    return undefined;
  }
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:]+/g) ?? [];
  let depth = 0;
  const newLine = () => `\n${'  '.repeat(Math.min(depth, MAX_INDENT_DEPTH))}`;
  return tokens.map((token, index): JsonToken => {
    if (token === '{' || token === '[') {
      depth++;
      return { kind: 'layout', text: token + newLine() };
    }
    if (token === '}' || token === ']') {
      depth--;
      return { kind: 'layout', text: newLine() + token };
    }
    if (token === ',') return { kind: 'layout', text: token + newLine() };
    if (token === ':') return { kind: 'layout', text: ': ' };
    if (token.startsWith('"')) return { kind: tokens[index + 1] === ':' ? 'key' : 'string', text: token };
    return { kind: 'literal', text: token };
  });
}
