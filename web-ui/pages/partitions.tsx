import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { PartitionInfo } from '../client/types.ts';
import { Count, Meter } from '../components/display.tsx';
import { type ResourceName, NodeLink, getQueueSegments } from '../components/links.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { Card } from '../components/page.tsx';
import { type Columns, createCountColumn, Table } from '../components/table.tsx';
import { formatBytes } from '../format.ts';
import { QueueStatus } from './queues.tsx';

export function PartitionTable({ queue }: { queue: ResourceName }) {
  const response = useLive<PartitionInfo[]>(buildApiPath([...getQueueSegments(queue), 'partitions']));
  const maxDepth = Math.max(...(response.data ?? []).map(({ messages }) => messages));
  const columns: Columns<PartitionInfo> = [
    { title: 'Partition', cell: ({ partition }) => partition },
    { title: 'Node', rank: 'secondary', cell: ({ node }) => <NodeLink name={node} /> },
    { title: 'State', cell: (partitionInfo) => <QueueStatus queue={partitionInfo} /> },
    {
      title: 'Depth',
      rank: 'secondary',
      cell: ({ messages }) => <Meter label="Depth, beside the deepest" tone="blue" fraction={messages / maxDepth} />,
    },
    createCountColumn('Ready', 'messages_ready'),
    createCountColumn('Unacked', 'messages_unacknowledged', 'secondary'),
    {
      title: 'Size',
      kind: 'number',
      rank: 'optional',
      cell: (partitionInfo) => <Count value={partitionInfo.message_bytes} format={formatBytes} />,
    },
  ];
  return (
    <Card>
      <AsyncContent response={response}>
        {(partitions) => (
          <Table label="partitions" columns={columns} rows={partitions} rowKey={({ partition }) => `${partition}`} />
        )}
      </AsyncContent>
    </Card>
  );
}
