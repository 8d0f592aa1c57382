import type { ConsumerInfo } from '../client/types.ts';
import { Badge, EmptyState, KeyValueList, Status } from '../components/display.tsx';
import { QueueLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { formatCount } from '../format.ts';
import { buildHref } from '../router.ts';
import { vhostFilterSegments } from '../vhost-filter.ts';

export const formatPrefetch = (count: number) => (count === 0 ? 'no limit' : formatCount(count));

const COLUMNS: Columns<ConsumerInfo> = [
  { title: 'Queue', sort: 'queue.name', cell: ({ queue }) => <QueueLink {...queue} /> },
  {
    title: 'Tag',
    sort: 'consumer_tag',
    cell: (consumer) => (
      <code class="clipped short" title={consumer.consumer_tag}>
        {consumer.consumer_tag}
      </code>
    ),
  },
  {
    title: 'Channel',
    sort: 'channel_details.name',
    rank: 'secondary',
    cell: ({ channel_details: { name, peer_host, peer_port, number } }) => (
      <a class="clipped" href={buildHref(['channels', name])}>
        {peer_host}:{peer_port} ({number})
      </a>
    ),
  },
  {
    title: 'State',
    sort: 'activity_status',
    rank: 'secondary',
    cell: ({ active, ack_required, exclusive }) => (
      <span class="badges">
        <Status tone={active ? 'accent' : 'neutral'}>{active ? 'active' : 'waiting'}</Status>
        {!ack_required && <Badge>auto ack</Badge>}
        {exclusive && <Badge>exclusive</Badge>}
      </span>
    ),
  },
  { title: 'Arguments', rank: 'optional', cell: (consumer) => <KeyValueList items={consumer.arguments} /> },
  {
    title: 'Prefetch',
    sort: 'prefetch_count',
    kind: 'number',
    cell: (consumer) => formatPrefetch(consumer.prefetch_count),
  },
];

const getConsumerKey = (consumer: ConsumerInfo) => `${consumer.channel_details.name} ${consumer.consumer_tag}`;
const NO_CONSUMERS = (
  <EmptyState icon="consumer" title="No consumers">
    Start one from a client with basic.consume, and it will show here.
  </EmptyState>
);

export function ConsumerTable({ consumers }: { consumers: ConsumerInfo[] }) {
  return (
    <Card>
      {consumers.length === 0 ? (
        NO_CONSUMERS
      ) : (
        <Table label="consumers" columns={COLUMNS} rows={consumers} rowKey={getConsumerKey} />
      )}
    </Card>
  );
}

export function ConsumersPage() {
  return (
    <>
      <PageHeader title="Consumers" summary="Who takes messages from which queue." />
      <LiveList
        noun="consumers"
        segments={['consumers', ...vhostFilterSegments.value]}
        rowKey={getConsumerKey}
        initialSort="queue.name"
        empty={NO_CONSUMERS}
        columns={COLUMNS.toSpliced(
          1,
          0,
          createVhostColumn(({ queue }) => queue.vhost, 'queue.vhost'),
        )}
      />
    </>
  );
}
