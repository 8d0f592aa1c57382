import type { QueueInfo } from '../client/types.ts';
import { Badge, EmptyState, EmptyValue, Status } from '../components/display.tsx';
import { getResourceKey, QueueLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { PageHeader } from '../components/page.tsx';
import { type Columns, createCountColumn, createRateColumn } from '../components/table.tsx';
import { pluralize } from '../format.ts';
import { NewQueueButton } from '../forms/queue-form.tsx';
import { vhostFilterSegments } from '../vhost-filter.ts';

/** Badge labels, and the settings that enable each. */
const FEATURES = Object.entries({
  TTL: ['message-ttl'],
  limit: ['max-length', 'max-length-bytes'],
  DLX: ['dead-letter-exchange'],
  retention: ['max-age'],
  retry: ['delayed-retry-min'],
  deduplication: ['message-deduplication'],
  priority: ['max-priority'],
  expires: ['expires'],
  'single consumer': ['single-active-consumer'],
});

export function getQueueSetting(queue: QueueInfo, name: string) {
  return queue.arguments[`x-${name}`] ?? queue.effective_policy_definition[name];
}

export function QueueBadges({ queue }: { queue: QueueInfo }) {
  return (
    <span class="badges">
      <Badge tone="blue">{queue.type}</Badge>
      {queue.partitions && <Badge tone="violet">{pluralize(queue.partitions, 'partition')}</Badge>}
      {!queue.durable && (
        <Badge tone="warning" title="Does not survive a restart">
          transient
        </Badge>
      )}
      {queue.exclusive && <Badge>exclusive</Badge>}
      {queue.auto_delete && <Badge>auto-delete</Badge>}
      {FEATURES.map(([label, names]) => {
        const name = names.find((candidate) => (getQueueSetting(queue, candidate) ?? false) !== false);
        return (
          name && (
            <Badge key={label} title={`${name}: ${JSON.stringify(getQueueSetting(queue, name))}`}>
              {label}
            </Badge>
          )
        );
      })}
    </span>
  );
}

const STATE_TONES = { running: 'accent', paused: 'warning', down: 'danger', failed: 'danger' } as const;

export function QueueStatus({ queue }: { queue: Pick<QueueInfo, 'state'> }) {
  return <Status tone={STATE_TONES[queue.state]}>{queue.state}</Status>;
}

export function QueuesPage() {
  const ready = createCountColumn('Ready', 'messages_ready');
  const columns: Columns<QueueInfo> = [
    { title: 'Name', sort: 'name', cell: ({ vhost, name }) => <QueueLink vhost={vhost} name={name} /> },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'Features', sort: 'type', rank: 'optional', cell: (queue) => <QueueBadges queue={queue} /> },
    { title: 'State', sort: 'state', rank: 'secondary', cell: (queue) => <QueueStatus queue={queue} /> },
    // The message count is unknown while the queue is down.
    { ...ready, cell: (queue) => (queue.state === 'down' ? <EmptyValue /> : ready.cell(queue)) },
    createCountColumn('Unacked', 'messages_unacknowledged', 'secondary'),
    createCountColumn('Consumers', 'consumers', 'optional'),
    createRateColumn('In', 'publish'),
    createRateColumn('Out', 'deliver_get'),
  ];
  return (
    <>
      <PageHeader title="Queues" summary="Where messages wait for consumers.">
        <NewQueueButton kind="primary" />
      </PageHeader>
      <LiveList
        noun="queues"
        segments={['queues', ...vhostFilterSegments.value]}
        columns={columns}
        rowKey={getResourceKey}
        empty={
          <EmptyState icon="queue" title="No queues yet">
            Choose New queue, or declare one from a client. It will show here at once.
          </EmptyState>
        }
      />
    </>
  );
}
