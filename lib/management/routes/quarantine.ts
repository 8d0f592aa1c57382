import { ApiError } from '../http/api-error.ts';
import { type Api, respondWithList, requireRole, createNoContentResponse } from '../http/api.ts';
import { createPlainListing } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import * as is from '../http/schema.ts';
import type { Management } from '../management.ts';
import type { QuarantineControl, RecoveryBody } from '../../cluster/admin/quarantine-types.ts';

const checkRecovery = is.createValidator<RecoveryBody>(is.object({ name: is.name, node: is.name }, []));

export function addQuarantineRoutes(api: Api, { cluster }: Management): void {
  function getControl(): QuarantineControl {
    if (cluster.quarantine) return cluster.quarantine;
    throw new ApiError(404, 'not_found', 'only a cluster has a quarantine, and this broker was started without --etcd');
  }

  api.get('/quarantine', requireRole('monitoring'), async (context) =>
    respondWithList(context, await getControl().listQueues(), createPlainListing('name')),
  );

  api.post(
    '/quarantine/:id/recover',
    requireRole('administrator'),
    withJsonBody(checkRecovery, async (context, readBody) => {
      await getControl().recoverQueue(context.req.param('id'), await readBody());
      return createNoContentResponse();
    }),
  );

  api.delete('/quarantine/:id', requireRole('administrator'), async (context) => {
    await getControl().discardQueue(context.req.param('id'));
    return createNoContentResponse();
  });
}
