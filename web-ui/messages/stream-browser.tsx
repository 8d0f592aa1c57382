import { buildApiPath, sendRequest } from '../client/http.ts';
import type { QueuedMessageMetadata, QueueInfo } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EmptyState } from '../components/display.tsx';
import type { FormValues } from '../components/form.tsx';
import { getQueueSegments } from '../components/links.tsx';
import { createCountColumn } from '../components/table.tsx';
import { OffsetSpecFields, readOffsetSpec } from '../forms/offset-spec.tsx';
import { getQueryValue, updateQuery } from '../router.ts';
import { MessageBrowser } from './browser.tsx';
import { createQueuedColumns } from './columns.tsx';

/** A stream's messages cannot be moved or deleted, but any offset can be read directly. */
export function StreamBrowser({ stream }: { stream: QueueInfo }) {
  const segments = [...getQueueSegments(stream), 'messages'];
  const from = getQueryValue('from');

  async function jump(values: FormValues): Promise<undefined> {
    const offsetSpec = readOffsetSpec(values);
    // Validates the offset spec, so that an error is shown in the form.
    await sendRequest('GET', buildApiPath(segments, { from: offsetSpec, count: 1, truncate: 0 }));
    updateQuery({ from: offsetSpec });
  }
  const openJumpDialog = () =>
    openDialog(
      <FormDialog title="Jump in the stream" submitLabel="Jump" onSubmit={jump}>
        <OffsetSpecFields />
      </FormDialog>,
    );

  return (
    <>
      <div class="row">
        <Button label="Jump to…" icon="clock" onClick={openJumpDialog} />
        {from && <Button label={`From ${from}`} icon="close" onClick={() => updateQuery({ from: '' })} />}
      </div>
      <MessageBrowser<Required<QueuedMessageMetadata>>
        key={from}
        vhost={stream.vhost}
        segments={segments}
        from={from}
        columns={[createCountColumn('Offset', 'offset'), ...createQueuedColumns(stream)]}
        empty={
          <EmptyState icon="message" title={from ? 'No messages from there on' : 'The stream is empty'}>
            Choose Publish to send a test message. It will show here at once.
          </EmptyState>
        }
      />
    </>
  );
}
