import { InvalidArgumentError, Option } from 'commander';
import type { Json, JsonObject } from '../../management/api-types.ts';

export function parseInteger(text: string): number {
  if (!/^-?\d+$/.test(text)) throw new InvalidArgumentError('It must be a whole number.');
  return Number(text);
}

function parseJsonOrString(text: string): Json {
  try {
    const value = JSON.parse(text) as Json;
    // A long id would lose digits as a number.
    return typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER ? text : value;
  } catch {
    return text;
  }
}

export function splitPair(text: string): [key: string, value: string] {
  const split = text.indexOf('=');
  if (split < 1) throw new InvalidArgumentError('It must have the form key=value.');
  return [text.slice(0, split), text.slice(split + 1)];
}

/** Adds one `key=value` to those before it. A value that reads as JSON is JSON, and any other is text. */
export function parsePair(text: string, previous: JsonObject = {}): JsonObject {
  const [key, value] = splitPair(text);
  return { ...previous, [key]: parseJsonOrString(value) };
}

export function createPairsOption(flag: string, description: string): Option {
  return new Option(`${flag} <key=value>`, `${description} (repeatable)`).argParser(parsePair);
}

export function createVhostOption(): Option {
  return new Option('--vhost <name>', 'the virtual host').env('LEVERET_VHOST').default('/');
}

export function createVhostFilterOption(): Option {
  return new Option('--vhost <name>', 'only this virtual host').env('LEVERET_VHOST');
}

export type VhostOptions = { vhost: string };
