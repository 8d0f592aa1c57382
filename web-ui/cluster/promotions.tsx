import type { Promotion } from '../client/types.ts';
import { Badge, EmptyState } from '../components/display.tsx';
import { createVhostColumn } from '../components/live-list.tsx';
import { RelativeTime } from '../components/relative-time.tsx';
import { Card } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { ClusterQueueLink } from './replicas.tsx';

const getPromotionKey = ({ vhost, queue, epoch, time }: Promotion) => JSON.stringify([vhost, queue, epoch, time]);

export function Promotions({ promotions }: { promotions: Promotion[] }) {
  const columns: Columns<Promotion> = [
    {
      title: 'Queue',
      cell: ({ vhost, queue, hidden }) => <ClusterQueueLink vhost={vhost} name={queue} hidden={hidden} />,
    },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'Leader', cell: ({ from, to }) => `${from} → ${to}` },
    {
      title: 'Cause',
      rank: 'secondary',
      cell: ({ cause }) => <Badge tone={cause === 'failover' ? 'danger' : 'blue'}>{cause}</Badge>,
    },
    { title: 'Epoch', kind: 'number', rank: 'optional', cell: ({ epoch }) => epoch },
    { title: 'When', kind: 'number', cell: ({ time }) => <RelativeTime time={time} /> },
  ];
  return (
    <Card title="Promotions">
      {promotions.length === 0 ? (
        <EmptyState icon="node" title="No leader has changed">
          When a node fails or is drained, followers take over its queues. Each change shows here as it happens.
        </EmptyState>
      ) : (
        <Table label="promotions" columns={columns} rows={promotions} rowKey={getPromotionKey} />
      )}
    </Card>
  );
}
