import type { ComponentChildren } from 'preact';
import { useLayoutEffect, useRef } from 'preact/hooks';
import type { TopologyNode } from '../client/types.ts';
import { IconButton, LinkButton } from '../components/button.tsx';
import { DescriptionList, KeyValueList, RoutingKey } from '../components/display.tsx';
import {
  DestinationLink,
  getExchangeSegments,
  getExchangeTitle,
  buildMapHref,
  getQueueSegments,
} from '../components/links.tsx';
import { Card } from '../components/page.tsx';
import { formatCount, formatRate } from '../format.ts';
import { getBindingPath, NewBindingButton, UnbindButton } from '../forms/binding-form.tsx';
import { buildHref } from '../router.ts';
import { canBindFrom, isRemovable, type Link } from './graph.ts';

const MAX_VISIBLE_BINDINGS = 50;
const LINK_TITLES = { binding: 'Bindings', 'dead-letter': 'Dead-letter route', alternate: 'Alternate route' };
const LINK_NOTES = {
  'dead-letter': 'Rejected, expired and dropped messages go this way. An argument or a policy of the queue sets it.',
  alternate: 'Messages that match no binding go this way. An argument or a policy of the exchange sets it.',
};

type InspectorProps = { vhost: string; onClose: () => void };

export function NodeInspector({ vhost, node, onClose }: InspectorProps & { node: TopologyNode }) {
  const named = { vhost, name: node.name };
  return (
    <Card
      title={getExchangeTitle(node.name)}
      actions={<IconButton label="Close" icon="close" onClick={onClose} />}
      padded
    >
      {node.missing ? (
        <p class="muted">
          This {node.kind} is not declared, so messages sent this way are lost. Create it to keep them.
        </p>
      ) : (
        <div class="stack">
          <DescriptionList
            items={{
              Type: `${node.type} ${node.kind}`,
              In: formatRate(node.rate_in),
              Out: formatRate(node.rate_out),
              Messages: node.messages && formatCount(node.messages),
              Consumers: node.consumers,
            }}
          />
          <div class="row">
            <LinkButton
              label="Open"
              href={buildHref(node.kind === 'queue' ? getQueueSegments(named) : getExchangeSegments(named))}
            />
            <LinkButton label="Focus" href={buildMapHref(node.kind, named)} />
            {canBindFrom(node) && <NewBindingButton vhost={vhost} source={node.name} />}
            {node.kind === 'queue' && <NewBindingButton vhost={vhost} destination={node.name} />}
          </div>
        </div>
      )}
    </Card>
  );
}

export function LinkInspector({ vhost, link, nodes, onClose }: InspectorProps & { link: Link; nodes: TopologyNode[] }) {
  const renderEndpoint = (id: string) => {
    const { kind, name } = nodes.find((node) => node.id === id)!;
    return <DestinationLink kind={kind} vhost={vhost} name={name} />;
  };
  const hiddenCount = link.bindings.length - MAX_VISIBLE_BINDINGS;
  return (
    <Card title={LINK_TITLES[link.kind]} actions={<IconButton label="Close" icon="close" onClick={onClose} />} padded>
      <div class="stack">
        <DescriptionList items={{ From: renderEndpoint(link.from), To: renderEndpoint(link.to) }} />
        {link.kind === 'binding' ? (
          <ul class="map-bindings">
            {link.bindings.slice(0, MAX_VISIBLE_BINDINGS).map((binding) => (
              <li key={getBindingPath(binding)}>
                <div>
                  <RoutingKey value={binding.routing_key} />
                  {Object.keys(binding.arguments).length > 0 && <KeyValueList items={binding.arguments} />}
                </div>
                {isRemovable(link) && <UnbindButton binding={binding} />}
              </li>
            ))}
            {hiddenCount > 0 && <li class="muted">The exchange’s page lists {formatCount(hiddenCount)} more.</li>}
          </ul>
        ) : (
          <p class="muted">{LINK_NOTES[link.kind]}</p>
        )}
      </div>
    </Card>
  );
}

/** Takes the focus while it is open, so that the keyboard need not cross the whole map to reach it. */
export function Inspector({ children }: { children: ComponentChildren }) {
  const panel = useRef<HTMLDivElement>(null);
  useLayoutEffect(() => {
    const element = panel.current!;
    const opener = document.activeElement as HTMLElement;
    element.focus({ preventScroll: true });
    return () => {
      if (element.contains(document.activeElement)) opener.focus();
    };
  }, []);
  return (
    <div ref={panel} class="map-inspector" tabIndex={-1}>
      {children}
    </div>
  );
}
