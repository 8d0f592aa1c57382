import { globSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { generateOpenApi, listRoutes, MANUAL_URL, OPENAPI_URL } from '../../scripts/generate-openapi.ts';

type Operation = { operationId: string; requestBody?: { content: Record<string, { schema: object }> } };

const manual = readFileSync(MANUAL_URL, 'utf8');
const document = JSON.parse(readFileSync(OPENAPI_URL, 'utf8')) as { paths: Record<string, Record<string, Operation>> };
const ajv = new Ajv2020({ allowUnionTypes: true, validateFormats: false });

const getRequestSchema = (method: string, path: string): object | undefined =>
  document.paths[path]?.[method.toLowerCase()]?.requestBody?.content['application/json'].schema;

test('docs/openapi.json is up to date', () => {
  assert.ok(isDeepStrictEqual(document, JSON.parse(generateOpenApi(manual))), 'run `npm run openapi`');
});

test('every route that reads a JSON body has a valid JSON Schema', () => {
  const bodyRoutes = [...listRoutes().values()].filter(({ bodySchema }) => bodySchema);
  assert.ok(bodyRoutes.length > 0);
  for (const { method, path } of bodyRoutes) {
    const schema = getRequestSchema(method, path);
    assert.ok(schema && ajv.validateSchema(schema), `${method} ${path}`);
  }
});

test('only the definitions import reads a request body without withJsonBody', () => {
  const directory = join(import.meta.dirname, '../../lib/management');
  const bodyAccess =
    /\b(readBytes|readWithLimit)\(|\b(req|raw|request)\.(json|text|body|bytes|blob|arrayBuffer|formData|parseBody)\b/;
  const matchingFiles = globSync(['app.ts', 'routes/**/*.ts'], { cwd: directory }).filter((file) =>
    bodyAccess.test(readFileSync(join(directory, file), 'utf8')),
  );
  assert.equal(matchingFiles, [join('routes', 'definitions.ts')]);
});

test('the request schemas accept valid bodies and reject invalid ones', () => {
  const cases: [method: string, path: string, body: object, isValid: boolean][] = [
    ['PUT', '/api/queues/{vhost}/{queue}', { durable: true, arguments: { 'x-max-length': 5 } }, true],
    ['PUT', '/api/queues/{vhost}/{queue}', { durable: 'yes' }, false],
    ['PUT', '/api/policies/{vhost}/{name}', { pattern: '.*' }, false],
    ['POST', '/api/definitions', { queues: [{ vhost: '/', name: 'orders' }] }, true],
    ['POST', '/api/definitions', { queues: [{ name: 'orders' }] }, false],
    ['POST', '/api/definitions/{vhost}', { queues: [{ name: 'orders' }] }, true],
  ];
  for (const [method, path, body, isValid] of cases)
    assert.is(ajv.validate(getRequestSchema(method, path)!, body), isValid, `${path} ${JSON.stringify(body)}`);
});

test('operation ids are unique', () => {
  const ids = Object.values(document.paths).flatMap((item) =>
    Object.values(item).map(({ operationId }) => operationId),
  );
  assert.is(new Set(ids).size, ids.length);
});

test('the generator rejects a manual whose rows differ from the routes', () => {
  assert.throws(() => generateOpenApi(manual.replace(/^\| GET `whoami`.*$/m, '')), /no row for GET \/api\/whoami/);
  assert.throws(() => generateOpenApi(`${manual}| GET \`missing\` | Get | 200 |`), /not a registered route/);
  assert.throws(() => generateOpenApi(`${manual}| GET \`whoami\` | Get | 200 |`), /two rows/);
});

test.run();
