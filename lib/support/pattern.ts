import { createRequire } from 'node:module';
import type * as Re2 from 're2js';
import { getErrorMessage } from './errors.ts';
import { reverseRegex, hasLookahead } from './reverse-regex.ts';

export type Pattern = { test(text: string): boolean };

export class PatternError extends Error {
  override name = 'PatternError';
}

const MAX_SOURCE_LENGTH = 4096;
/** The time to match one name grows with this, and repeats such as `(a{99}){9}` multiply it. */
const MAX_INSTRUCTIONS = 5000;
const MATCHES_EVERYTHING = new Set(['', '^', '.*', '^.*']);

const require = createRequire(import.meta.url);

/** RE2 never backtracks, so its time is linear in the text. Loaded only when first needed. */
function compileLinear(source: string): Pattern {
  const { RE2JS }: typeof Re2 = require('re2js');
  const program = RE2JS.compile(source, RE2JS.LOOKBEHINDS);
  if (program.programSize() > MAX_INSTRUCTIONS)
    throw new Error(`it compiles to ${program.programSize()} instructions, and the limit is ${MAX_INSTRUCTIONS}`);
  return program;
}

function compileSource(source: string): Pattern {
  if (source.length > MAX_SOURCE_LENGTH) {
    throw new Error(`it has ${source.length} characters, and the limit is ${MAX_SOURCE_LENGTH}`);
  }
  if (MATCHES_EVERYTHING.has(source)) return { test: () => true };
  if (!hasLookahead(source)) return compileLinear(source);
  const reversed = compileLinear(reverseRegex(source));
  return { test: (text) => reversed.test(Array.from(text).reverse().join('')) };
}

/** Returns a pattern that matches `text` literally. */
export const escapeRegex = (text: string): string => text.replace(/[\\^$.*+?()[\]{}|]/g, '\\$&');

/** Compiles a user's unanchored, PCRE-style pattern to a matcher that no input can hang. */
export function compilePattern(source: string): Pattern {
  try {
    return compileSource(source);
  } catch (cause) {
    const reason = getErrorMessage(cause).replace('error parsing regexp: ', '');
    throw new PatternError(`invalid pattern '${source.slice(0, 100)}': ${reason}`, { cause });
  }
}
