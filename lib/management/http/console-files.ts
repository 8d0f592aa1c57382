import { readFileSync } from 'node:fs';
import { readdir } from 'node:fs/promises';
import { join, relative, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import type { Handler } from 'hono';
import { getMimeType } from 'hono/utils/mime';
import { ApiError, createNotFoundError } from './api-error.ts';

const DIRECTORY = fileURLToPath(new URL('dist/web-ui', import.meta.resolve('leveret/package.json')));

/** By URL path. Only what is listed here is served, so no request can name another file. */
async function listFiles(): Promise<Map<string, string>> {
  const entries = await readdir(DIRECTORY, { recursive: true, withFileTypes: true }).catch(() => []);
  const files = entries.filter((entry) => entry.isFile()).map((entry) => join(entry.parentPath, entry.name));
  return new Map(files.map((file) => [`/${relative(DIRECTORY, file).replaceAll(sep, '/')}`, file]));
}

/** The console keeps its routes in the URL fragment, so `/` is its only page. */
export const serveConsole: Handler = async (context) => {
  const files = await listFiles();
  if (files.size === 0) throw new ApiError(404, 'not_found', 'the console has not been built: run npm run build');
  const file = files.get(context.req.path === '/' ? '/index.html' : context.req.path);
  if (file === undefined) throw createNotFoundError();
  // A synchronous read holds one descriptor at a time, however many requests a client pipelines.
  return context.body(readFileSync(file), 200, {
    'content-type': getMimeType(file) ?? 'application/octet-stream',
    'cache-control': 'no-cache',
  });
};
