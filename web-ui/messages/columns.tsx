import type { DelayedMessageMetadata, QueuedMessageMetadata, QueueInfo } from '../client/types.ts';
import { RelativeTime } from '../components/relative-time.tsx';
import type { Column, Columns } from '../components/table.tsx';

export const DUE_COLUMN: Column<DelayedMessageMetadata> = {
  title: 'Due',
  kind: 'number',
  cell: ({ due_at }) => <RelativeTime time={due_at} />,
};

export function createQueuedColumns({ partitions }: QueueInfo): Columns<QueuedMessageMetadata> {
  return [
    partitions !== undefined && {
      title: 'Partition',
      kind: 'number',
      rank: 'secondary',
      cell: ({ partition }) => partition,
    },
    { title: 'Stored', kind: 'number', rank: 'optional', cell: ({ stored_at }) => <RelativeTime time={stored_at} /> },
  ];
}
