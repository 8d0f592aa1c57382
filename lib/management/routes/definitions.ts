import { exportDefinitions } from '../definitions/export.ts';
import { importDefinitions, parseDefinitions } from '../definitions/import.ts';
import { createBadRequestError } from '../http/api-error.ts';
import {
  type Api,
  type RequestContext,
  parseQueryFlag,
  requireRole,
  createNoContentResponse,
  getPathVhost,
} from '../http/api.ts';
import { createJsonStreamResponse } from '../http/json-response.ts';
import { readBytes } from '../http/request-body.ts';
import type { Management } from '../management.ts';

const MAX_FILE_BYTES = 128 * 1024 * 1024;

const getOptionalVhost = (context: RequestContext) =>
  context.req.param('vhost') === undefined ? undefined : getPathVhost(context);

/** The body itself, or a form's field `file`, as `curl -F file=@definitions.json` sends it. */
async function readUpload({ req }: RequestContext): Promise<Uint8Array> {
  const bytes = await readBytes(req.raw, MAX_FILE_BYTES);
  const type = req.header('content-type') ?? '';
  if (!/^multipart\/form-data/i.test(type)) return bytes;
  const form = await new Response(bytes, { headers: { 'content-type': type } }).formData().catch(() => undefined);
  const file = form?.get('file');
  if (!file) throw createBadRequestError("the form needs the field 'file'");
  return new Uint8Array(await new Blob([file]).arrayBuffer());
}

export function addDefinitionRoutes(api: Api, { broker }: Management): void {
  api.get('/definitions/:vhost?', requireRole('administrator'), (context) =>
    createJsonStreamResponse(exportDefinitions(broker, getOptionalVhost(context))),
  );

  api.post('/definitions/:vhost?', requireRole('administrator'), async (context) => {
    const vhost = getOptionalVhost(context)?.name;
    const returnsReport = parseQueryFlag(context, 'report');
    const report = await importDefinitions(broker, await parseDefinitions(await readUpload(context)), { vhost });
    for (const warning of report.warnings) broker.log.warn(`importing definitions: ${warning}`);
    return returnsReport ? Response.json(report) : createNoContentResponse();
  });
}
