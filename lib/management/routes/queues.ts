import { declareQueue, deleteQueue, setQueuePaused } from '../../broker/definitions/queue-changes.ts';
import type { Queue } from '../../broker/queue.ts';
import { flatMapItems } from '../../runtime/time-slicing.ts';
import type { PartitionInfo, QueueBody, QueueDetail } from '../api-types.ts';
import { parseQueueRequest } from '../definitions/from-json.ts';
import {
  type Api,
  parseQueryFlag,
  respondWithList,
  createNoContentResponse,
  getPathQueue,
  createPathSession,
  createPutResponse,
  getPathVhosts,
} from '../http/api.ts';
import { createBodyValidator, checkName, QUEUE } from '../http/request-schemas.ts';
import { createColumnPicker, createDefinitionListing, serializeFields } from '../http/listing.ts';
import { withJsonBody } from '../http/request-body.ts';
import type { Management } from '../management.ts';
import { callAllNodes } from '../nodes/rpc.ts';
import { createQueueFields } from '../views/queues.ts';
import { addFailedQueueRoutes, getQueueIncludingInternal } from './failed-queues.ts';
import { stripLineBreaks } from '../../broker/definitions/names.ts';

const checkQueue = createBodyValidator<QueueBody>(QUEUE);

export function addQueueRoutes(api: Api, management: Management): void {
  const { broker, cluster } = management;
  const fields = createQueueFields(management);

  function serializePartition(partitionQueue: Queue, partition: number): PartitionInfo {
    const { node, state, messages, messages_ready, messages_unacknowledged, message_bytes } = serializeFields(
      fields,
      partitionQueue,
    );
    return { partition, node, state, messages, messages_ready, messages_unacknowledged, message_bytes };
  }

  api.get('/queues/:vhost?', async (context) => {
    const includesAllVhosts = context.req.param('vhost') === 'detailed' && !broker.vhosts.has('detailed');
    const vhosts = includesAllVhosts ? context.var.caller.listVisibleVhosts() : getPathVhosts(context);
    await cluster.refreshQueueStats();
    return respondWithList(
      context,
      flatMapItems(vhosts, ({ queues }) => queues.values()),
      createDefinitionListing(fields),
    );
  });

  api.get('/queues/:vhost/:queue', async (context) => {
    const queue = getPathQueue(context);
    const filter = { vhosts: [queue.vhost.name], queue: queue.name };
    const [consumers] = await Promise.all([callAllNodes(management, 'consumers', filter), cluster.refreshQueueStats()]);
    const detail: QueueDetail = { ...serializeFields(fields, queue), consumer_details: consumers.flat() };
    return Response.json(createColumnPicker(context.req.query())(detail));
  });

  api.get('/queues/:vhost/:queue/partitions', async (context) => {
    const queue = getPathQueue(context);
    await cluster.refreshQueueStats();
    return Response.json(queue.hasStorage ? [] : queue.partitions.map(serializePartition));
  });

  api.put(
    '/queues/:vhost/:queue',
    withJsonBody(checkQueue, async (context, readBody) => {
      const session = createPathSession(context);
      const name = checkName(stripLineBreaks(context.req.param('queue')!));
      const { created } = await declareQueue(session, parseQueueRequest(name, await readBody()));
      return createPutResponse(created);
    }),
  );

  api.delete('/queues/:vhost/:queue', async (context) => {
    const conditions = { ifEmpty: parseQueryFlag(context, 'if-empty'), ifUnused: parseQueryFlag(context, 'if-unused') };
    await deleteQueue(createPathSession(context), getPathQueue(context).name, conditions);
    return createNoContentResponse();
  });

  api.delete('/queues/:vhost/:queue/contents', async (context) => {
    await getQueueIncludingInternal(context, 'read').engine.runOperation('purge', null);
    return createNoContentResponse();
  });

  addFailedQueueRoutes(api, management);

  for (const verb of ['pause', 'resume']) {
    api.put(`/queues/:vhost/:queue/${verb}`, async (context) => {
      await setQueuePaused(createPathSession(context), getPathQueue(context).name, verb === 'pause');
      return createNoContentResponse();
    });
  }
}
