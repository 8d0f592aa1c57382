import type { DelayedMessageMetadata, QueueInfo } from '../client/types.ts';
import { EmptyState } from '../components/display.tsx';
import { getQueueSegments } from '../components/links.tsx';
import { MessageBrowser } from './browser.tsx';
import { DUE_COLUMN } from './columns.tsx';

export function RetryBrowser({ queue }: { queue: QueueInfo }) {
  return (
    <MessageBrowser<DelayedMessageMetadata>
      vhost={queue.vhost}
      segments={[...getQueueSegments(queue), 'retries']}
      columns={[DUE_COLUMN]}
      empty={
        <EmptyState icon="clock" title="No messages wait for a retry">
          A message that a consumer requeues shows here until it is redelivered.
        </EmptyState>
      }
    />
  );
}
