import { useSignal } from '@preact/signals';
import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { BrowsedMessage, MessagePage } from '../client/types.ts';
import { Button, IconButton } from '../components/button.tsx';
import { Badge, RoutingKey } from '../components/display.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { Card } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { formatBytes, formatCount } from '../format.ts';
import { getDeaths } from './deaths.ts';
import { MessageView } from './message-view.tsx';
import { decodePayload, isReadable, decodeUtf8 } from './payload.ts';

const PAGE_SIZE = 25;
const PREVIEW_BYTES = 256;

export type Selection = {
  ids: string[];
  visibleMessages: BrowsedMessage[];
  snapshot: MessagePage['snapshot'];
  clear: () => void;
};

type BrowserProps<Metadata> = {
  vhost: string;
  /** The path of a list of messages. */
  segments: string[];
  /** The stream offset spec at which the first page starts. */
  from?: string;
  empty: ComponentChildren;
  /** Extra columns for this list's message metadata. */
  columns?: Columns<BrowsedMessage & Metadata>;
  /** Renders the actions for the selected messages. Without it there are no checkboxes. */
  toolbar?: (selection: Selection) => ComponentChildren;
};

/** Pages through messages by cursor, which costs the same at any depth and consumes nothing. */
export function MessageBrowser<Metadata>({
  vhost,
  segments,
  from,
  empty,
  columns: extraColumns = [],
  toolbar,
}: BrowserProps<Metadata>) {
  const cursors = useSignal<string[]>([]);
  const selectedIds = useSignal<string[]>([]);
  const opened = useSignal<BrowsedMessage | undefined>();
  const view = useRef<HTMLDivElement>(null);
  const response = useLive<MessagePage<Metadata>>(
    buildApiPath(segments, { from, after: cursors.value.at(-1), count: PAGE_SIZE, truncate: PREVIEW_BYTES }),
  );
  const visibleMessages = response.data?.items ?? [];
  const next = response.data?.next;
  const page = cursors.value.length + 1;
  const openedId = opened.value?.id;
  useLayoutEffect(() => view.current?.focus(), [openedId]);

  const setSelected = (messages: BrowsedMessage[], isSelected: boolean) => {
    const ids = messages.map(({ id }) => id);
    selectedIds.value = [...selectedIds.value.filter((id) => !ids.includes(id)), ...(isSelected ? ids : [])];
  };
  const renderCheckbox = (label: string, messages: BrowsedMessage[]) => (
    <input
      type="checkbox"
      aria-label={label}
      checked={messages.every(({ id }) => selectedIds.value.includes(id))}
      onChange={(event) => setSelected(messages, event.currentTarget.checked)}
    />
  );
  const columns: Columns<BrowsedMessage & Metadata> = [
    toolbar !== undefined && {
      title: 'Select',
      kind: 'control',
      heading: renderCheckbox('Select this page', visibleMessages),
      cell: (message) => renderCheckbox('Select the message', [message]),
    },
    {
      title: 'Payload',
      kind: 'fill',
      cell: (message) => (
        <button type="button" class="preview" onClick={() => (opened.value = message)}>
          {formatPreview(message)}
        </button>
      ),
    },
    !opened.value && {
      title: 'Routing key',
      rank: 'secondary',
      cell: (message) => (
        <span class="clipped">
          <RoutingKey value={message.routing_key} />
        </span>
      ),
    },
    { title: 'Notes', kind: 'control', rank: 'secondary', cell: (message) => <MessageBadge message={message} /> },
    !opened.value && {
      title: 'Size',
      kind: 'number',
      rank: 'secondary',
      cell: (message) => formatBytes(message.payload_bytes),
    },
    ...extraColumns,
  ];
  const clear = () => {
    selectedIds.value = [];
    opened.value = undefined;
  };

  return (
    <div class={opened.value ? 'browser split' : 'browser'}>
      <Card>
        {toolbar && (visibleMessages.length > 0 || page > 1) && (
          <div class="toolbar">
            {toolbar({ ids: selectedIds.value, visibleMessages, snapshot: response.data?.snapshot, clear })}
          </div>
        )}
        <AsyncContent response={response}>
          {() =>
            visibleMessages.length === 0 && page === 1 ? (
              empty
            ) : (
              <>
                <Table
                  label="messages"
                  columns={columns}
                  rows={visibleMessages}
                  rowKey={({ id }) => id}
                  isCurrent={({ id }) => id === openedId}
                />
                <nav class="pager" aria-label="Pages">
                  <span>Page {page}. Browsing consumes nothing.</span>
                  <IconButton
                    label="First page"
                    icon="first"
                    disabled={page === 1}
                    onClick={() => (cursors.value = [])}
                  />
                  <IconButton
                    label="Previous page"
                    icon="previous"
                    disabled={page === 1}
                    onClick={() => (cursors.value = cursors.value.slice(0, -1))}
                  />
                  <IconButton
                    label="Next page"
                    icon="next"
                    disabled={!next}
                    onClick={() => next !== cursors.value.at(-1) && (cursors.value = [...cursors.value, next!])}
                  />
                </nav>
              </>
            )
          }
        </AsyncContent>
      </Card>
      {opened.value && (
        <div ref={view} class="message-view" tabIndex={-1}>
          <MessageView
            key={openedId}
            vhost={vhost}
            segments={segments}
            preview={opened.value}
            onClose={() => (opened.value = undefined)}
          />
        </div>
      )}
    </div>
  );
}

type BarProps = { selection: Selection; total: number; state: string; children: ComponentChildren };

/** Shows the number of selected messages, or `total` if none is selected, beside the action buttons. */
export function SelectionBar({ selection: { ids, clear }, total, state, children }: BarProps) {
  return (
    <>
      <span class="muted">
        {ids.length > 0 ? `${formatCount(ids.length)} selected` : `${formatCount(total)} ${state}`}
      </span>
      {ids.length > 0 && <Button label="Clear" kind="quiet" onClick={clear} />}
      <div class="row push">{children}</div>
    </>
  );
}

function formatPreview(message: BrowsedMessage): string {
  const text = decodeUtf8(decodePayload(message));
  return isReadable(text) ? text.trim() || '(empty)' : '(binary)';
}

function MessageBadge({ message }: { message: BrowsedMessage }) {
  const [death] = getDeaths(message);
  if (death)
    return (
      <Badge tone="danger" title={`In ${death.queue}`}>
        {death.reason}
      </Badge>
    );
  return message.redelivered ? <Badge tone="warning">redelivered</Badge> : null;
}
