import { useSignal } from '@preact/signals';
import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { DestinationType, Topology, TopologyNode } from '../client/types.ts';
import { Button, LinkButton } from '../components/button.tsx';
import { openDialog } from '../components/dialog.tsx';
import { EmptyState } from '../components/display.tsx';
import { Icon } from '../components/icon.tsx';
import { getExchangeTitle, buildMapHref } from '../components/links.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { useSuggestions } from '../components/name-fields.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { getSelectedVhost, VhostSelect } from '../components/vhost-select.tsx';
import { BindingForm, confirmUnbinding, NewBindingButton } from '../forms/binding-form.tsx';
import { NewExchangeButton } from '../forms/exchange-form.tsx';
import { NewQueueButton } from '../forms/queue-form.tsx';
import { buildHref, getQueryValue, updateQuery } from '../router.ts';
import { Canvas, LINK_TONES } from './canvas.tsx';
import { groupEdgesIntoLinks } from './graph.ts';
import { Inspector, LinkInspector, NodeInspector } from './inspector.tsx';

/** Layout time grows faster than the graph, so a large vhost is drawn a neighbourhood at a time. */
const MAX_NODES = 80;
const MAX_LINKS = 160;
const MAX_SEARCH_RESULTS = 6;

export function MapPage() {
  const vhost = getSelectedVhost();
  const focus = getQueryValue('focus');
  return (
    <>
      <PageHeader
        title="Routing map"
        summary="Drag from an exchange’s dot to bind it. Drag a binding’s label away to remove it."
      >
        <NewExchangeButton vhost={vhost} />
        <NewQueueButton vhost={vhost} />
        <NewBindingButton vhost={vhost} kind="primary" />
      </PageHeader>
      <Card>
        <div class="toolbar">
          <VhostSelect />
          <NodeSearch key={focus} vhost={vhost} />
          {focus && (
            <Button
              label={`Routes through ${getExchangeTitle(focus.slice(focus.indexOf(':') + 1))}`}
              icon="close"
              onClick={() => updateQuery({ focus: '' })}
            />
          )}
          <ul class="legend push">
            {Object.entries(LINK_TONES).map(([kind, tone]) => (
              <li key={kind}>
                <span class={`swatch tone-${tone}`} />
                {kind}
              </li>
            ))}
          </ul>
        </div>
        <LiveMap key={JSON.stringify([vhost, focus])} vhost={vhost} focus={focus} />
      </Card>
    </>
  );
}

function NodeSearch({ vhost }: { vhost: string }) {
  const text = useSignal('');
  const label = 'Find a queue or exchange';
  return (
    <div class="search">
      <Icon name="search" />
      <input
        type="search"
        aria-label={label}
        placeholder={label}
        spellcheck={false}
        onInput={(event) => (text.value = event.currentTarget.value)}
      />
      {text.value && (
        <div class="found card">
          <SearchResults kind="exchange" vhost={vhost} text={text.value} />
          <SearchResults kind="queue" vhost={vhost} text={text.value} />
        </div>
      )}
    </div>
  );
}

function SearchResults({ kind, vhost, text }: { kind: DestinationType; vhost: string; text: string }) {
  const names = useSuggestions([`${kind}s`, vhost], text).slice(0, MAX_SEARCH_RESULTS);
  if (names.length === 0) return <p class="hint">No {kind} matches.</p>;
  return (
    <>
      {names.map((name) => (
        <a key={name} class="with-icon" href={buildMapHref(kind, { vhost, name })}>
          <Icon name={kind} size={14} />
          {name}
        </a>
      ))}
    </>
  );
}

function LiveMap({ vhost, focus }: { vhost: string; focus: string }) {
  const response = useLive<Topology>(buildApiPath(['topology', vhost], { focus, limit: MAX_NODES }));
  const selectedId = useSignal<string | undefined>();
  const inspectorProps = { vhost, onClose: () => (selectedId.value = undefined) };
  const bind = (source: TopologyNode, destination: TopologyNode) =>
    openDialog(
      <BindingForm
        vhost={vhost}
        source={source.name}
        destination={destination.name}
        destination_type={destination.kind}
      />,
    );

  function renderTopology(topology: Topology) {
    const allLinks = groupEdgesIntoLinks(topology.edges);
    const links = allLinks.slice(0, MAX_LINKS);
    const { nodes } = topology;
    if (nodes.length === 0) {
      return (
        <EmptyState
          icon="map"
          title="Nothing to draw yet"
          action={focus && <LinkButton label="Show everything" href={buildHref(['map'], { vhost })} />}
        >
          Create an exchange and a queue, then drag from one to the other to bind them.
        </EmptyState>
      );
    }
    const node = nodes.find(({ id }) => id === selectedId.value);
    const link = links.find(({ id }) => id === selectedId.value);
    return (
      <div class="map" onKeyDown={(event) => event.key === 'Escape' && inspectorProps.onClose()}>
        <Canvas
          nodes={nodes}
          links={links}
          selectedId={selectedId.value ?? focus}
          onSelect={(id) => (selectedId.value = id)}
          onBind={bind}
          onUnbind={({ bindings }) => confirmUnbinding(bindings)}
        />
        {(topology.truncated || links.length < allLinks.length) && (
          <p class="map-note card hint">Only a part fits on the map. Find a queue or exchange to see its routes.</p>
        )}
        {(node ?? link) && (
          <Inspector key={selectedId.value}>
            {node ? (
              <NodeInspector {...inspectorProps} node={node} />
            ) : (
              <LinkInspector {...inspectorProps} link={link!} nodes={nodes} />
            )}
          </Inspector>
        )}
      </div>
    );
  }

  return <AsyncContent response={response}>{renderTopology}</AsyncContent>;
}
