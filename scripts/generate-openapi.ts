// Writes docs/openapi.json. Paths and request schemas come from the registered routes and their validators. Summaries,
// query parameter names and responses come from the endpoint tables of docs/http-api.md.
import { readFileSync, writeFileSync } from 'node:fs';
import { STATUS_CODES } from 'node:http';
import type { SchemaObject } from 'ajv';
import { createApp } from '../lib/management/app.ts';
import { checkLists, ENTRY_VALIDATORS, LIST_NAMES, VHOST_LIST_NAMES } from '../lib/management/definitions/format.ts';
import { checkListQuery } from '../lib/management/http/listing.ts';
import { getBodySchema } from '../lib/management/http/request-body.ts';
import * as is from '../lib/management/http/schema.ts';
import type { Management } from '../lib/management/management.ts';
import { checkBrowseQuery } from '../lib/management/messages/page.ts';
import { checkRebalanceOptions } from '../lib/management/routes/cluster.ts';
import { checkIdEncoding } from '../lib/management/routes/deferred-messages.ts';
import { checkHistoryQuery } from '../lib/management/routes/overview.ts';
import { checkTopologyQuery } from '../lib/management/routes/topology.ts';
import type { Authenticator } from '../lib/management/security/authenticator.ts';
import { LEVERET_VERSION } from '../lib/support/version.ts';

export const OPENAPI_URL = new URL('../docs/openapi.json', import.meta.url);
export const MANUAL_URL = new URL('../docs/http-api.md', import.meta.url);

/** `path` is an OpenAPI path template. */
type Route = { method: string; path: string; bodySchema: SchemaObject | undefined };
/** One row of an endpoint table, in Markdown. `tag` is the heading above the table. */
type EndpointRow = { tag: string; description: string; query: string; response: string };
type SchemasByName = Record<string, SchemaObject>;

/** These routes call `readBytes`, because a definitions file is parsed incrementally and validated entry by entry. */
const IMPORT_PATHS = ['/api/definitions', '/api/definitions/{vhost}'];
/** Registered by the loop that also registers `topic-permissions`, but no request to it can succeed. */
const OMITTED_OPERATION = 'DELETE /api/permissions/{vhost}/{user}/{exchange}';

const getProperties = (schema: SchemaObject): SchemasByName => schema.properties as SchemasByName;
const getRequiredNames = (schema: SchemaObject): string[] => (schema.required ?? []) as string[];

const QUERY_SCHEMAS: SchemasByName = Object.fromEntries([
  ...[checkListQuery, checkBrowseQuery, checkHistoryQuery, checkTopologyQuery, checkIdEncoding, checkRebalanceOptions]
    .map(({ schema }) => getProperties(schema))
    .flatMap((properties) => Object.entries(properties)),
  // The routes read these without a schema.
  ...['if-empty', 'if-unused', 'hide_built_in', 'report'].map((name) => [name, is.booleanValue] as const),
  ...['state', 'vhost', 'queue'].map((name) => [name, is.stringValue] as const),
]);

/** Returns the routes by `METHOD path`. A path with an optional last parameter counts as two. */
export function listRoutes(): Map<string, Route> {
  // Registering a route reads properties of its dependencies, but calls no method.
  const stub: unknown = new Proxy({}, { get: () => stub });
  const routes = new Map<string, Route>();
  for (const { method, path: pattern, handler } of createApp(stub as Management, stub as Authenticator).routes) {
    if (method === 'ALL' || pattern.endsWith('*')) continue;
    for (const variant of new Set([pattern.replace(/\/:\w+\?$/, ''), pattern.replace(/\?$/, '')])) {
      const path = variant.replaceAll(/:(\w+)/g, '{$1}');
      // Hono lists a route's middleware before its handler, so the handler's entry is the one that remains.
      routes.set(`${method} ${path}`, { method, path, bodySchema: getBodySchema(handler) });
    }
  }
  routes.delete(OMITTED_OPERATION);
  return routes;
}

const listCodeSpans = (markdown: string): string[] => Array.from(markdown.matchAll(/`([^`]+)`/g), ([, code]) => code);

/** Returns the rows of the tables whose first column is Request, by `METHOD path`. */
function parseEndpointRows(manual: string): Map<string, EndpointRow> {
  const rows = new Map<string, EndpointRow>();
  let tag = '';
  for (const line of manual.split('\n')) {
    tag = /^#+ (.*)/.exec(line)?.[1] ?? tag;
    const method = /^\| (GET|PUT|POST|DELETE) `/.exec(line)?.[1];
    if (!method) continue;
    const [request, description, ...otherCells] = line
      .slice(1, -1)
      .split('|')
      .map((cell) => cell.trim());
    const row = { tag, description, response: otherCells.pop()!, query: otherCells.pop() ?? '' };
    for (const path of listCodeSpans(request)) {
      const key = `${method} ${path.startsWith('/') ? path : `/api/${path}`}`;
      if (rows.has(key)) throw new Error(`docs/http-api.md has two rows for ${key}`);
      rows.set(key, row);
    }
  }
  return rows;
}

function createParameters(path: string, query: string): object[] {
  const pathNames = Array.from(path.matchAll(/\{(\w+)\}/g), ([, name]) => name);
  const listNames = query.includes('_list_') ? Object.keys(getProperties(checkListQuery.schema)) : [];
  return [
    ...pathNames.map((name) => ({ name, in: 'path', required: true, schema: is.stringValue })),
    ...[...listNames, ...listCodeSpans(query)].map((name) => {
      if (!QUERY_SCHEMAS[name]) throw new Error(`QUERY_SCHEMAS lacks the query parameter '${name}' of ${path}`);
      return { $ref: `#/components/parameters/${name}` };
    }),
  ];
}

/** With `isForVhost`, the path supplies each entry's `vhost`, and only `VHOST_LIST_NAMES` are imported. */
function createDefinitionsSchema(isForVhost: boolean): SchemaObject {
  const properties = { ...getProperties(checkLists.schema) };
  for (const list of isForVhost ? VHOST_LIST_NAMES : LIST_NAMES) {
    const { schema } = ENTRY_VALIDATORS[list];
    const required = getRequiredNames(schema).filter((name) => !isForVhost || name !== 'vhost');
    properties[list] = { ...properties[list], items: { ...schema, required } };
  }
  return { ...checkLists.schema, properties };
}

function createRequestBody({ method, path, bodySchema }: Route): object | undefined {
  if (method === 'POST' && IMPORT_PATHS.includes(path)) {
    const content = {
      'application/json': { schema: createDefinitionsSchema(path.endsWith('{vhost}')) },
      'multipart/form-data': { schema: is.object({ file: { contentMediaType: 'application/json' } }, ['file']) },
    };
    return { required: true, content };
  }
  if (!bodySchema) return undefined;
  // An empty body counts as `{}`.
  return { required: getRequiredNames(bodySchema).length > 0, content: { 'application/json': { schema: bodySchema } } };
}

/** `cell` has the form ``200 `QueueInfo`; 404 if it is missing``. */
function createResponses(cell: string): object {
  const responses = cell.split('; ').map((entry): [string, object] => {
    const [, status, detail] = /^(\d{3})(?: (.+))?$/.exec(entry) ?? [];
    if (!status) throw new Error(`the response '${entry}' in docs/http-api.md does not start with a status code`);
    const description = [STATUS_CODES[status], detail].filter(Boolean).join(': ');
    // Without a media type, a generated client discards the body.
    const mediaType = /^`(\w+\/[\w-]+)`$/.exec(detail ?? '')?.[1] ?? 'application/json';
    return [status, { description, content: ['201', '204'].includes(status) ? undefined : { [mediaType]: {} } }];
  });
  return { ...Object.fromEntries(responses), default: { $ref: '#/components/responses/Error' } };
}

/** `GET /api/queues/{vhost}` gives `getQueuesByVhost`. */
function createOperationId({ method, path }: Route): string {
  const words = path
    .replace(/^\/api/, '')
    .replaceAll('{', 'by-')
    .match(/\w+/g)!;
  return method.toLowerCase() + words.map((word) => word[0].toUpperCase() + word.slice(1)).join('');
}

function createOperation(route: Route, { tag, description, query, response }: EndpointRow): object {
  const [summary, ...otherSentences] = description.replaceAll(/\[(.*?)\]\(.*?\)/g, '$1').split('. ');
  const parameters = createParameters(route.path, query);
  return {
    operationId: createOperationId(route),
    tags: [tag],
    summary: summary.replaceAll('`', ''),
    description: otherSentences.length > 0 ? `${otherSentences.join('. ')}.` : undefined,
    security: route.path === '/api/session' ? [] : undefined,
    parameters: parameters.length > 0 ? parameters : undefined,
    requestBody: createRequestBody(route),
    responses: createResponses(response),
  };
}

/** Returns the description as JSON. Throws unless `manual` has exactly one row for each route, and no other rows. */
export function generateOpenApi(manual: string): string {
  const routes = listRoutes();
  const rows = parseEndpointRows(manual);
  const undocumentedKeys = [...routes.keys()].filter((key) => !rows.has(key));
  if (undocumentedKeys.length > 0) throw new Error(`docs/http-api.md has no row for ${undocumentedKeys.join(', ')}`);
  const paths: Record<string, Record<string, object>> = {};
  for (const [key, row] of rows) {
    const route = routes.get(key);
    if (!route) throw new Error(`docs/http-api.md has a row for ${key}, which is not a registered route`);
    (paths[route.path] ??= {})[route.method.toLowerCase()] = createOperation(route, row);
  }
  const errorSchema = is.object({ error: is.stringValue, reason: is.stringValue }, ['error', 'reason']);
  const document = {
    openapi: '3.1.0',
    info: {
      title: 'Leveret HTTP API',
      version: LEVERET_VERSION,
      description:
        'See http-api.md for conventions, session cookies and WebSockets. The response types are declared in the npm ' +
        'package, in dist/management/api-types.d.ts and dist/cluster/admin/{status,quarantine}-types.d.ts.',
    },
    servers: [{ url: 'http://localhost:15672' }],
    security: [{ basicAuth: [] }],
    tags: Array.from(new Set(rows.values().map(({ tag }) => tag)), (name) => ({ name })),
    paths,
    components: {
      securitySchemes: { basicAuth: { type: 'http', scheme: 'basic' } },
      parameters: Object.fromEntries(
        Object.entries(QUERY_SCHEMAS).map(([name, schema]) => [name, { name, in: 'query', schema }]),
      ),
      responses: { Error: { description: 'An error', content: { 'application/json': { schema: errorSchema } } } },
    },
  };
  // `is.booleanValue` is an `allOf` only to restrict Ajv's type coercion, and client generators mishandle that form.
  return JSON.stringify(document, (_key, value: unknown) => (value === is.booleanValue ? { type: 'boolean' } : value));
}

if (import.meta.main) writeFileSync(OPENAPI_URL, `${generateOpenApi(readFileSync(MANUAL_URL, 'utf8'))}\n`);
