import type { SchemaObject } from 'ajv';
import type { Context } from 'hono';
import { getErrorMessage } from '../../support/errors.ts';
import { forEachYielding, yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import { ApiError, createBadRequestError } from './api-error.ts';
import type { ApiEnvironment } from './api.ts';
import { parseExactJson } from './exact-integers.ts';
import type { RequestValidator } from './schema.ts';

const EXCERPT_CONTEXT_LENGTH = 10;
const DEFAULT_LIMIT_BYTES = 1024 * 1024;

/** Reads a stream to its end, or returns undefined as soon as it exceeds `limitBytes`. */
export async function readWithLimit(
  stream: ReadableStream<Uint8Array> | null,
  limitBytes: number,
): Promise<Buffer | undefined> {
  const chunks: Uint8Array[] = [];
  let bytes = 0;
  // Cancelling a request's stream would close the socket before the error response is sent.
  for await (const chunk of stream?.values({ preventCancel: true }) ?? []) {
    bytes += chunk.length;
    if (bytes > limitBytes) return undefined;
    chunks.push(chunk);
  }
  const buffer = Buffer.allocUnsafe(bytes);
  let offset = 0;
  await forEachYielding(chunks, (chunk) => {
    buffer.set(chunk, offset);
    offset += chunk.length;
  });
  return buffer;
}

export async function readBytes(request: Request, limitBytes: number): Promise<Buffer> {
  const isWithinLimit = Number(request.headers.get('content-length')) <= limitBytes;
  const bytes = isWithinLimit ? await readWithLimit(request.body, limitBytes) : undefined;
  if (!bytes) throw new ApiError(413, 'payload_too_large', `the body is larger than ${limitBytes} bytes`);
  return bytes;
}

export function decodeUtf8(bytes: Uint8Array, description: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw createBadRequestError(`${description} is not UTF-8 text: save it as UTF-8`);
  }
}

/** The parser's `message` has either a position, or the ten characters on each side of the syntax error. */
function findErrorPosition(message: string, text: string): number | undefined {
  const [, token, isTruncated, excerpt] =
    /^Unexpected token '(.)', (\.\.\.)?"(.*)"(?:\.\.\.)? is not valid JSON$/s.exec(message) ?? [];
  if (excerpt !== undefined)
    return text.indexOf(excerpt) + (isTruncated ? EXCERPT_CONTEXT_LENGTH : excerpt.indexOf(token));
  const position = /at position (\d+)/.exec(message)?.[1];
  return position === undefined ? undefined : Number(position);
}

export function parseJson(text: string, description: string, firstLine = 1): unknown {
  try {
    return parseExactJson(text);
  } catch (error) {
    // Some of the parser's messages quote the text, which may hold a password.
    const reason = getErrorMessage(error)
      .replace(/, (\.\.\.)?".*/s, '')
      .replace(/ in JSON at position .*/s, '');
    const position = findErrorPosition(getErrorMessage(error), text);
    const line = position === undefined ? '' : ` on line ${text.slice(0, position).split('\n').length + firstLine - 1}`;
    throw createBadRequestError(`${description} is not valid JSON: ${reason}${line}`);
  }
}

/** An empty body counts as `{}`. */
async function readJson<Body>(request: Request, check: RequestValidator<Body>, limitBytes: number): Promise<Body> {
  const bytes = await readBytes(request, limitBytes);
  await yieldIfSliceExpired();
  const text = decodeUtf8(bytes, 'the body');
  await yieldIfSliceExpired();
  const body = text.trim() === '' ? {} : parseJson(text, 'the body');
  await yieldIfSliceExpired();
  return check(body);
}

/**
 * Returns a route handler whose `bodySchema` is that of `check`, for the OpenAPI generator. `handle` calls `readBody`
 * itself, so that it can check permissions before the body is buffered.
 */
export function withJsonBody<Body, Path extends string>(
  check: RequestValidator<Body>,
  handle: (context: Context<ApiEnvironment, Path>, readBody: () => Promise<Body>) => Promise<Response>,
  limitBytes = DEFAULT_LIMIT_BYTES,
): (context: Context<ApiEnvironment, Path>) => Promise<Response> {
  const handleRequest = (context: Context<ApiEnvironment, Path>): Promise<Response> =>
    handle(context, () => readJson(context.req.raw, check, limitBytes));
  return Object.assign(handleRequest, { bodySchema: check.schema });
}

/** Returns undefined unless `handler` was created by `withJsonBody`. */
export const getBodySchema = (handler: object): SchemaObject | undefined =>
  (handler as { bodySchema?: SchemaObject }).bodySchema;
