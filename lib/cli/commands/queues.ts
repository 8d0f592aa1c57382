import type { Command } from 'commander';
import type { JsonObject, QueueDetail, QueueInfo } from '../../management/api-types.ts';
import { buildPath, buildQuery } from './api-client.ts';
import { addListCommand, createSuccessResult, registerApiCommand, requireForceIfNotEmpty } from './operator-command.ts';
import { createPairsOption, createVhostOption, type VhostOptions } from './options.ts';
import { formatByteSize, formatKeyValues } from './output.ts';

function formatQueue(queue: QueueDetail): string {
  return formatKeyValues({
    Queue: `${queue.name} in ${queue.vhost}`,
    Type: queue.type,
    State: queue.state,
    Failure: queue.failure_reason,
    Node: queue.node,
    Durable: queue.durable,
    Ready: queue.messages_ready,
    Unacknowledged: queue.messages_unacknowledged,
    'Waiting for a retry': queue.messages_delayed,
    'Dead letters retained': queue.messages_dlx,
    Partitions: queue.partitions,
    Size: formatByteSize(queue.message_bytes ?? 0),
    Consumers: queue.consumer_details.map((consumer) => consumer.consumer_tag).join(', ') || 'none',
    Arguments: queue.arguments,
    Policy: queue.policy,
    'From policies': queue.effective_policy_definition,
  });
}

export function addQueues(program: Command): void {
  const group = program.command('queues').description('list, create, pause, purge and delete queues');
  const addQueueCommand = (verb: string, description: string) =>
    group.command(`${verb} <queue>`).description(description).addOption(createVhostOption());

  addListCommand<QueueInfo>(group, {
    getVhostPath: (vhost) => buildPath`/queues/${vhost}`,
    columns: {
      VHOST: (queue) => queue.vhost,
      NAME: (queue) => queue.name,
      TYPE: (queue) => queue.type,
      STATE: (queue) => queue.state,
      READY: (queue) => queue.messages_ready ?? 0,
      UNACKED: (queue) => queue.messages_unacknowledged ?? 0,
      CONSUMERS: (queue) => queue.consumers ?? 0,
      'IN/S': (queue) => queue.message_stats?.publish_details?.rate ?? 0,
      'OUT/S': (queue) => queue.message_stats?.deliver_get_details?.rate ?? 0,
    },
  });

  registerApiCommand<VhostOptions>(addQueueCommand('show', 'show one queue'), async (api, { vhost }, name) => {
    const queue = await api.get<QueueDetail>(buildPath`/queues/${vhost}/${name}`);
    return { json: queue, text: formatQueue(queue) };
  });

  registerApiCommand<VhostOptions & { transient?: true; autoDelete?: true; arg?: JsonObject }>(
    addQueueCommand('create', 'create a durable queue')
      .option('--transient', 'delete it when the broker stops')
      .option('--auto-delete', 'delete it when its last consumer leaves')
      .addOption(createPairsOption('--arg', 'an argument, such as x-max-length=1000')),
    async (api, { vhost, transient, autoDelete = false, arg = {} }, name) => {
      const body = { durable: !transient, auto_delete: autoDelete, arguments: arg };
      await api.send('PUT', buildPath`/queues/${vhost}/${name}`, body);
      return createSuccessResult(`Queue ${name} is ready.`);
    },
  );

  registerApiCommand<VhostOptions & { force?: true }>(
    addQueueCommand('delete', 'delete an empty queue').option('--force', 'delete it even if it holds messages'),
    async (api, { vhost, force }, name) => {
      const { messages } = await api.get<QueueInfo>(buildPath`/queues/${vhost}/${name}`);
      if (!force) requireForceIfNotEmpty(messages, name);
      await api.send('DELETE', buildPath`/queues/${vhost}/${name}` + buildQuery({ 'if-empty': !force }));
      return createSuccessResult(`Deleted queue ${name}.`);
    },
  );

  const actions = [
    { verb: 'purge', method: 'DELETE', part: 'contents', past: 'Purged', help: 'drop all ready messages' },
    { verb: 'pause', method: 'PUT', part: 'pause', past: 'Paused', help: 'stop deliveries; publishing continues' },
    { verb: 'resume', method: 'PUT', part: 'resume', past: 'Resumed', help: 'deliver again after a pause' },
    { verb: 'restart', method: 'PUT', part: 'restart', past: 'Restarted', help: 'start a failed queue again' },
  ];
  for (const { verb, method, part, past, help } of actions) {
    registerApiCommand<VhostOptions>(addQueueCommand(verb, help), async (api, { vhost }, name) => {
      await api.send(method, buildPath`/queues/${vhost}/${name}/${part}`);
      return createSuccessResult(`${past} queue ${name}.`);
    });
  }
}
