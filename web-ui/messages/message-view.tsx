import { useSignal } from '@preact/signals';
import { useMemo } from 'preact/hooks';
import { useFetched } from '../client/hooks.ts';
import { buildApiPath, fetchJson } from '../client/http.ts';
import type { BrowsedMessage, Death, MessageInfo } from '../client/types.ts';
import { IconButton, Segmented } from '../components/button.tsx';
import { Badge, Banner, DescriptionList, KeyValueList, RoutingKey } from '../components/display.tsx';
import { ExchangeLink, getExchangeTitle, QueueLink } from '../components/links.tsx';
import { Card } from '../components/page.tsx';
import { reportFailure } from '../components/toasts.tsx';
import { downloadFile } from '../download.ts';
import { formatBytes, formatTime, formatValue, pluralize } from '../format.ts';
import { getDeaths } from './deaths.ts';
import { decodePayload, formatHexDump, indentJson, isReadable, decodeUtf8 } from './payload.ts';

const MAX_DISPLAY_BYTES = 100_000;
const DOWNLOAD_CHUNK_BYTES = 16 * 1024 * 1024;

type ViewProps = { vhost: string; segments: string[]; preview: BrowsedMessage; onClose: () => void };

/** Starts from the truncated `preview`, which remains if the message is removed before the rest is fetched. */
export function MessageView({ vhost, segments, preview, onClose }: ViewProps) {
  const buildMessagePath = (truncate: number, skip?: number) =>
    buildApiPath([...segments, preview.id], { truncate, skip });
  const isTruncated = decodePayload(preview).length < preview.payload_bytes;
  const { data: message = preview, error } = useFetched<BrowsedMessage>(
    isTruncated ? buildMessagePath(MAX_DISPLAY_BYTES) : undefined,
  );
  const deaths = getDeaths(message);
  const { headers = {}, timestamp, delivery_mode: deliveryMode, ...properties } = message.properties;
  const otherHeaders = Object.entries(headers).filter(
    ([name]) => deaths.length === 0 || !/^x-((first|last)-)?death/.test(name),
  );

  async function downloadPayload() {
    const chunks = [decodePayload(message)];
    for (let skip = chunks[0].length; skip < preview.payload_bytes; skip += chunks.at(-1)!.length) {
      chunks.push(decodePayload(await fetchJson<BrowsedMessage>('GET', buildMessagePath(DOWNLOAD_CHUNK_BYTES, skip))));
    }
    downloadFile(`message-${preview.id}.bin`, new Blob(chunks));
  }

  const actions = (
    <>
      <IconButton label="Download the payload" icon="download" onClick={() => reportFailure(downloadPayload())} />
      <IconButton label="Close the message" icon="close" onClick={onClose} />
    </>
  );
  return (
    <Card title="Message" actions={actions} padded>
      <div class="stack">
        {error && <Banner tone="warning">The rest of this message cannot be read: {error.message}</Banner>}
        <Payload message={message} />
        {deaths.length > 0 && <DeathHistory vhost={vhost} deaths={deaths} />}
        <h3>Properties</h3>
        <DescriptionList
          items={{
            Exchange: <ExchangeLink vhost={vhost} name={message.exchange} />,
            'Routing key': <RoutingKey value={message.routing_key} />,
            Delivery: `${deliveryMode === 2 ? 'persistent' : 'transient'}${message.redelivered ? ', redelivered' : ''}`,
            Timestamp: timestamp === undefined ? undefined : formatTime(timestamp * 1000),
            ...Object.fromEntries(
              Object.entries(properties).map(([name, value]) => [
                formatPropertyLabel(name),
                <code>{formatValue(value)}</code>,
              ]),
            ),
            Headers: <KeyValueList items={Object.fromEntries(otherHeaders)} />,
          }}
        />
      </div>
    </Card>
  );
}

const formatPropertyLabel = (property: string) => property[0].toUpperCase() + property.slice(1).replaceAll('_', ' ');

function Payload({ message }: { message: MessageInfo }) {
  const { bytes, text, json } = useMemo(() => {
    const bytes = decodePayload(message);
    const text = decodeUtf8(bytes);
    return { bytes, text, json: indentJson(text) };
  }, [message]);
  const selected = useSignal<string | undefined>();
  const view = selected.value ?? (json ? 'JSON' : isReadable(text) ? 'Text' : 'Hex');
  const content = useMemo(() => {
    if (view === 'Hex') return formatHexDump(bytes);
    if (view === 'Text' || !json) return text;
    return json.map((token) =>
      token.kind === 'layout' ? token.text : <span class={`json-${token.kind}`}>{token.text}</span>,
    );
  }, [view, bytes]);

  const size = formatBytes(message.payload_bytes);
  return (
    <>
      <div class="row">
        <Segmented
          label="Show the payload as"
          choices={json ? ['JSON', 'Text', 'Hex'] : ['Text', 'Hex']}
          value={view}
          onChange={(choice) => (selected.value = choice)}
        />
        <span class="hint push">
          {bytes.length < message.payload_bytes ? `The first ${formatBytes(bytes.length)} of ${size}` : size}
        </span>
      </div>
      <pre class={view === 'Hex' ? 'payload hex' : 'payload'} role="region" aria-label="Payload" tabIndex={0}>
        {content}
      </pre>
    </>
  );
}

function DeathHistory({ vhost, deaths }: { vhost: string; deaths: Death[] }) {
  return (
    <>
      <h3>Death history</h3>
      <ol class="timeline" aria-label="Death history">
        {deaths.map((death) => (
          <li class="tone-danger">
            <Badge tone="danger">{death.reason}</Badge> in <QueueLink vhost={vhost} name={death.queue} />,{' '}
            {pluralize(death.count, 'time')}
            <span class="subline">
              {formatTime(death.time * 1000)} · published to {formatValue(getExchangeTitle(death.exchange))} with the
              key {[death['routing-keys']].flat().map(formatValue).join(', ')}
            </span>
          </li>
        ))}
      </ol>
    </>
  );
}
