import { useSignal } from '@preact/signals';
import { useMemo, useRef } from 'preact/hooks';
import type { TopologyNode } from '../client/types.ts';
import { IconButton } from '../components/button.tsx';
import { Icon } from '../components/icon.tsx';
import { getExchangeTitle } from '../components/links.tsx';
import { formatCompact } from '../format.ts';
import { canBindFrom, isRemovable, type Link } from './graph.ts';
import { createCurvePath, computeLabelWidth, computeLayout, NODE_HEIGHT, NODE_WIDTH, type Point } from './layout.ts';
import { trackDrag, useViewport } from './viewport.ts';

export const LINK_TONES = { binding: 'neutral', 'dead-letter': 'danger', alternate: 'warning' } as const;

type CanvasProps = {
  nodes: TopologyNode[];
  links: Link[];
  selectedId: string | undefined;
  onSelect: (id: string) => void;
  onBind: (source: TopologyNode, destination: TopologyNode) => void;
  onUnbind: (link: Link) => void;
};

/** What is being dragged, by its id, and what lies under the pointer. */
type Drag = { id: string; position: Point; dropTargetId: string | undefined };
const DELETE_TARGET = 'bin';

function findDropTarget({ clientX, clientY }: PointerEvent): string | undefined {
  return document.elementFromPoint(clientX, clientY)?.closest<HTMLElement>('[data-drop]')?.dataset.drop;
}

const createPositionStyle = ({ x, y }: Point, width: number) => ({
  left: `${x}px`,
  top: `${y}px`,
  width: `${width}px`,
});

export function Canvas({ nodes, links, selectedId, onSelect, onBind, onUnbind }: CanvasProps) {
  const frame = useRef<HTMLDivElement>(null);
  // Rates change constantly, so the layout is recomputed only when the graph's structure changes.
  const layoutKey = JSON.stringify([
    nodes.map(({ id }) => id),
    links.map((link) => [link.id, computeLabelWidth(link)]),
  ]);
  const layout = useMemo(() => computeLayout(nodes, links), [layoutKey]);
  // The broker lists the focus first, if there is one.
  const { view, zoom, fit, toContentPoint, handlers } = useViewport(frame, layout, layout.centres.get(nodes[0].id)!);
  const drag = useSignal<Drag | undefined>();
  const byId = new Map(nodes.map((node) => [node.id, node]));
  const dragged = drag.value;
  const source = dragged && byId.has(dragged.id) && layout.centres.get(dragged.id);

  const startDrag = (id: string, onDrop: (target: string | undefined) => void) => (press: PointerEvent) =>
    trackDrag(
      press,
      (move) => (drag.value = { id, position: toContentPoint(move), dropTargetId: findDropTarget(move) }),
      (release) => {
        if (release) onDrop(findDropTarget(release));
        drag.value = undefined;
      },
    );
  const touchesSelection = (link: Link) => [link.id, link.from, link.to].some((id) => id === selectedId);
  const hasTraffic = ({ kind, from, to }: Link) =>
    kind === 'binding' && byId.get(from)!.rate_out > 0 && byId.get(to)!.rate_in > 0;

  return (
    <div ref={frame} class="map-frame" role="group" aria-label="Routing map" tabIndex={0} {...handlers}>
      <div class="map-content" style={{ transform: `translate(${view.x}px, ${view.y}px) scale(${view.scale})` }}>
        <svg aria-hidden="true">
          {Object.values(LINK_TONES).map((tone) => (
            <marker
              key={tone}
              id={`arrow-${tone}`}
              class={`tone-${tone}`}
              viewBox="0 0 8 8"
              refX="8"
              refY="4"
              markerWidth="8"
              markerHeight="8"
              markerUnits="userSpaceOnUse"
              orient="auto"
            >
              <path d="M0 0l8 4-8 4z" />
            </marker>
          ))}
          {links.map((link) => (
            <g
              key={link.id}
              class={`map-link ${link.kind} tone-${LINK_TONES[link.kind]} ${touchesSelection(link) ? 'selected' : ''}`}
            >
              <path d={layout.paths.get(link.id)} marker-end={`url(#arrow-${LINK_TONES[link.kind]})`} />
              {hasTraffic(link) && <path class="flow" d={layout.paths.get(link.id)} />}
            </g>
          ))}
          {source && (
            <path
              class="map-draft"
              d={createCurvePath([{ x: source.x + NODE_WIDTH / 2, y: source.y }, dragged.position])}
            />
          )}
        </svg>
        {nodes.map((node) => (
          <div
            key={node.id}
            data-drop={node.id}
            class={`map-node ${node.kind} ${node.missing ? 'missing' : ''} ${source && dragged.dropTargetId === node.id ? 'target' : ''}`}
            style={{ ...createPositionStyle(layout.centres.get(node.id)!, NODE_WIDTH), height: `${NODE_HEIGHT}px` }}
          >
            <button
              type="button"
              aria-label={`${node.kind} ${getExchangeTitle(node.name)}`}
              title={node.name}
              aria-pressed={node.id === selectedId}
              onClick={() => onSelect(node.id)}
            >
              <NodeContent node={node} />
            </button>
            {canBindFrom(node) && (
              <span
                class="map-port"
                title={`Drag to bind from ${node.name}`}
                onPointerDown={startDrag(
                  node.id,
                  (target = '') => byId.has(target) && target !== node.id && onBind(node, byId.get(target)!),
                )}
              />
            )}
          </div>
        ))}
        {links.map((link) => (
          <button
            key={link.id}
            type="button"
            class={`map-label tone-${LINK_TONES[link.kind]} ${dragged?.id === link.id ? 'dragged' : ''}`}
            style={createPositionStyle(
              dragged?.id === link.id ? dragged.position : layout.centres.get(link.id)!,
              computeLabelWidth(link),
            )}
            aria-label={`${link.label}: from ${getExchangeTitle(byId.get(link.from)!.name)} to ${getExchangeTitle(byId.get(link.to)!.name)}`}
            aria-pressed={link.id === selectedId}
            onClick={() => onSelect(link.id)}
            onPointerDown={
              isRemovable(link) ? startDrag(link.id, (target) => target === DELETE_TARGET && onUnbind(link)) : undefined
            }
          >
            <span>{link.label}</span>
            {link.bindings.length > 1 && <b>+{formatCompact(link.bindings.length - 1)}</b>}
          </button>
        ))}
      </div>
      {dragged && !source && (
        <div class={dragged.dropTargetId === DELETE_TARGET ? 'map-bin target' : 'map-bin'} data-drop={DELETE_TARGET}>
          <Icon name="trash" /> Drop here to remove
        </div>
      )}
      <div class="map-zoom card">
        <IconButton label="Zoom in" icon="plus" onClick={() => zoom(1.25)} />
        <IconButton label="Zoom out" icon="minus" onClick={() => zoom(0.8)} />
        <IconButton label="Fit to the window" icon="fit" onClick={fit} />
      </div>
    </div>
  );
}

function NodeContent({ node }: { node: TopologyNode }) {
  const formatNodeRate = (perSecond: number) =>
    formatCompact(perSecond < 10 ? Math.round(perSecond * 10) / 10 : Math.round(perSecond));
  const busy = node.rate_in > 0 || node.rate_out > 0;
  return (
    <>
      <span class="map-name">
        <Icon name={node.kind} size={15} />
        <span>{getExchangeTitle(node.name)}</span>
      </span>
      <span class="map-figures">
        {node.missing ? (
          'not declared'
        ) : (
          <span>
            {node.kind === 'queue'
              ? `${formatCompact(node.messages ?? 0)} ${node.type === 'stream' ? 'kept' : 'queued'}`
              : node.type}
          </span>
        )}
        {busy && (
          <b title="Messages a second, in and out">
            {formatNodeRate(node.rate_in)} → {formatNodeRate(node.rate_out)}/s
          </b>
        )}
      </span>
    </>
  );
}
