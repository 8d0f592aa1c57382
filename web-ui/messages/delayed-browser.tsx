import { buildApiPath, ApiError, sendRequest } from '../client/http.ts';
import type { DelayedMessageMetadata, ExchangeInfo } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { showConfirmDialog } from '../components/dialog.tsx';
import { EmptyState } from '../components/display.tsx';
import { getExchangeSegments } from '../components/links.tsx';
import { pluralize } from '../format.ts';
import { MessageBrowser, type Selection, SelectionBar } from './browser.tsx';
import { DUE_COLUMN } from './columns.tsx';

/** Resolves to false if the message came due first. */
async function cancelMessage(segments: string[]): Promise<boolean> {
  try {
    await sendRequest('DELETE', buildApiPath(segments));
    return true;
  } catch (error) {
    if (error instanceof ApiError && error.status === 404) return false;
    throw error;
  }
}

export function DelayedBrowser({ exchange }: { exchange: ExchangeInfo }) {
  const segments = [...getExchangeSegments(exchange), 'delayed'];

  async function cancel(ids: string[]): Promise<string> {
    if (ids.length === 0) {
      await sendRequest('DELETE', buildApiPath(segments));
      return 'Cancelled all delayed messages.';
    }
    const outcomes = await Promise.all(ids.map((id) => cancelMessage([...segments, id])));
    const missingCount = outcomes.filter((wasWaiting) => !wasWaiting).length;
    return `Cancelled ${pluralize(ids.length - missingCount, 'message')}.${missingCount > 0 ? ` ${missingCount} had gone already.` : ''}`;
  }

  const confirm = ({ ids, clear }: Selection) =>
    showConfirmDialog({
      title: `Cancel ${ids.length > 0 ? pluralize(ids.length, 'delayed message') : 'all delayed messages'}?`,
      consequence: 'A cancelled message is deleted permanently, and reaches no queue.',
      submitLabel: 'Delete',
      action: () => cancel(ids).finally(clear),
    });

  return (
    <MessageBrowser<DelayedMessageMetadata>
      vhost={exchange.vhost}
      segments={segments}
      columns={[DUE_COLUMN]}
      toolbar={(selection) => (
        <SelectionBar selection={selection} total={exchange.messages_held ?? 0} state="waiting">
          <Button
            label={selection.ids.length > 0 ? 'Cancel selected' : 'Cancel all'}
            icon="trash"
            kind="danger"
            onClick={() => confirm(selection)}
          />
        </SelectionBar>
      )}
      empty={
        <EmptyState icon="clock" title="No messages are delayed">
          Publish here with the header <code>x-delay</code>, in milliseconds. The message is routed when it is due.
        </EmptyState>
      }
    />
  );
}
