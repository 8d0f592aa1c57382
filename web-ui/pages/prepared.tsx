import { buildApiPath, sendRequest } from '../client/http.ts';
import type { BrowsedMessage, PreparedMessageMetadata } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { showConfirmDialog } from '../components/dialog.tsx';
import { EmptyState } from '../components/display.tsx';
import { RelativeTime } from '../components/relative-time.tsx';
import { PageHeader } from '../components/page.tsx';
import type { Columns } from '../components/table.tsx';
import { getSelectedVhost, VhostSelect } from '../components/vhost-select.tsx';
import { MessageBrowser } from '../messages/browser.tsx';

const OUTCOMES = {
  commit: { verb: 'Commit', done: 'Committed', kind: undefined, effect: 'routed now' },
  rollback: { verb: 'Roll back', done: 'Rolled back', kind: 'danger', effect: 'deleted permanently' },
} as const;

type SettleButtonProps = { vhost: string; message: PreparedMessageMetadata; outcome: keyof typeof OUTCOMES };

function SettleButton({ vhost, message, outcome }: SettleButtonProps) {
  const { prepare_id: id, prepare_id_base64: base64Id } = message;
  const path = buildApiPath(['prepared', vhost, base64Id ?? id, outcome], { encoding: base64Id && 'base64' });
  const { verb, done, kind, effect } = OUTCOMES[outcome];
  const confirm = () =>
    showConfirmDialog({
      title: `${verb} “${id}”?`,
      consequence: `Every message prepared with this id is ${effect}. First check how the publisher’s transaction ended.`,
      submitLabel: verb,
      async action() {
        await sendRequest('POST', path);
        return `${done} “${id}”.`;
      },
    });
  return <Button label={verb} kind={kind} onClick={confirm} />;
}

export function PreparedPage() {
  const vhost = getSelectedVhost();
  const columns: Columns<BrowsedMessage & PreparedMessageMetadata> = [
    {
      title: 'Id',
      cell: ({ prepare_id }) => (
        <code class="clipped short" title={prepare_id}>
          {prepare_id}
        </code>
      ),
    },
    {
      title: 'Prepared',
      kind: 'number',
      rank: 'secondary',
      cell: ({ prepared_at }) => <RelativeTime time={prepared_at} />,
    },
    {
      title: 'Settle',
      kind: 'control',
      cell: (message) => (
        <span class="controls">
          <SettleButton vhost={vhost} message={message} outcome="commit" />
          <SettleButton vhost={vhost} message={message} outcome="rollback" />
        </span>
      ),
    },
  ];
  return (
    <>
      <PageHeader title="Prepared messages" summary="Stored and confirmed, but not routed until they are committed.">
        <VhostSelect />
      </PageHeader>
      <MessageBrowser<PreparedMessageMetadata>
        key={vhost}
        vhost={vhost}
        segments={['prepared', vhost]}
        columns={columns}
        empty={
          <EmptyState icon="prepared" title="No messages are prepared">
            A message published with the header <code>x-prepare-id</code> waits here until its publisher commits it or
            rolls it back.
          </EmptyState>
        }
      />
    </>
  );
}
