import { hasRole, type Role } from '../client/session.ts';
import type { DestinationType } from '../client/types.ts';
import { buildHref } from '../router.ts';
import { EmptyValue } from './display.tsx';

export type ResourceName = { vhost: string; name: string };
export type GroupName = ResourceName & { queue: string };

/** The default exchange has no name, so paths call it amq.default. */
export const getExchangeSegments = ({ vhost, name }: ResourceName) => ['exchanges', vhost, name || 'amq.default'];
export const getQueueSegments = ({ vhost, name }: ResourceName) => ['queues', vhost, name];
export const getGroupSegments = ({ vhost, queue, name }: GroupName) => ['queues', vhost, queue, 'groups', name];
export const getExchangeTitle = (name: string) => name || '(default)';
export const getResourceKey = ({ vhost, name }: ResourceName) => JSON.stringify([vhost, name]);
export const buildMapHref = (kind: DestinationType, { vhost, name }: ResourceName) =>
  buildHref(['map'], { vhost, focus: `${kind}:${name}` });

export function QueueLink(queue: ResourceName) {
  return <a href={buildHref(getQueueSegments(queue))}>{queue.name}</a>;
}

export function ExchangeLink(exchange: ResourceName) {
  return <a href={buildHref(getExchangeSegments(exchange))}>{getExchangeTitle(exchange.name)}</a>;
}

export function DestinationLink({ kind, ...named }: ResourceName & { kind: DestinationType }) {
  return kind === 'queue' ? <QueueLink {...named} /> : <ExchangeLink {...named} />;
}

/** Plain text for a user who may not open the page. */
function GuardedLink({ role, segments }: { role: Role; segments: string[] }) {
  return hasRole(role) ? <a href={buildHref(segments)}>{segments.at(-1)}</a> : <>{segments.at(-1)}</>;
}

export const UserLink = ({ name }: { name: string }) => <GuardedLink role="administrator" segments={['users', name]} />;
export const VhostLink = ({ name }: { name: string }) => (
  <GuardedLink role="administrator" segments={['vhosts', name]} />
);
export const NodeLink = ({ name }: { name: string }) => <GuardedLink role="monitoring" segments={['nodes', name]} />;

export type PolicyKind = 'regular' | 'operator';

export function PolicyLink({ kind = 'regular', vhost, name }: { kind?: PolicyKind; vhost: string; name?: string }) {
  return name ? <GuardedLink role="policymaker" segments={['policies', kind, vhost, name]} /> : <EmptyValue />;
}

export function Breadcrumb({ title, section, vhost }: { title: string; section: string; vhost?: string }) {
  return (
    <>
      <a href={buildHref([section])}>{title}</a>
      {vhost !== undefined && (
        <>
          {' '}
          · virtual host <code>{vhost}</code>
        </>
      )}
    </>
  );
}
