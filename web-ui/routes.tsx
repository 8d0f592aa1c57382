import type { VNode } from 'preact';
import type { Role } from './client/session.ts';
import { ClusterPage } from './cluster/cluster-page.tsx';
import { NodePage } from './cluster/node-page.tsx';
import type { IconName } from './components/icon.tsx';
import { MapPage } from './map/map-page.tsx';
import { BindingsPage } from './pages/bindings.tsx';
import { ChannelPage, ChannelsPage } from './pages/channels.tsx';
import { ConnectionPage, ConnectionsPage } from './pages/connections.tsx';
import { ConsumersPage } from './pages/consumers.tsx';
import { DefinitionsPage } from './pages/definitions.tsx';
import { ExchangePage } from './pages/exchange.tsx';
import { ExchangesPage } from './pages/exchanges.tsx';
import { GroupPage, GroupsPage } from './pages/groups.tsx';
import { OverviewPage } from './pages/overview.tsx';
import { PoliciesPage, PolicyPage } from './pages/policies.tsx';
import { PreparedPage } from './pages/prepared.tsx';
import { QueuePage } from './pages/queue.tsx';
import { QueuesPage } from './pages/queues.tsx';
import { RouteTesterPage } from './pages/route-tester.tsx';
import { UserPage, UsersPage } from './pages/users.tsx';
import { VhostPage, VhostsPage } from './pages/vhosts.tsx';

type Section = {
  segment: string;
  title: string;
  icon: IconName;
  role?: Role;
  /** By the number of names that follow the section's segment in the address. */
  pages: Record<number, (...names: string[]) => VNode>;
};

export const NAVIGATION: { heading: string; sections: Section[] }[] = [
  {
    heading: '',
    sections: [
      { segment: '', title: 'Overview', icon: 'overview', pages: { 0: () => <OverviewPage /> } },
      { segment: 'map', title: 'Routing map', icon: 'map', pages: { 0: () => <MapPage /> } },
      { segment: 'tester', title: 'Route tester', icon: 'tester', pages: { 0: () => <RouteTesterPage /> } },
    ],
  },
  {
    heading: 'Messaging',
    sections: [
      {
        segment: 'queues',
        title: 'Queues',
        icon: 'queue',
        pages: { 0: () => <QueuesPage />, 2: (vhost, name) => <QueuePage vhost={vhost} name={name} /> },
      },
      {
        segment: 'exchanges',
        title: 'Exchanges',
        icon: 'exchange',
        pages: { 0: () => <ExchangesPage />, 2: (vhost, name) => <ExchangePage vhost={vhost} name={name} /> },
      },
      { segment: 'bindings', title: 'Bindings', icon: 'binding', pages: { 0: () => <BindingsPage /> } },
      { segment: 'prepared', title: 'Prepared messages', icon: 'prepared', pages: { 0: () => <PreparedPage /> } },
      {
        segment: 'policies',
        title: 'Policies',
        icon: 'policy',
        role: 'policymaker',
        pages: {
          0: () => <PoliciesPage />,
          3: (kind, vhost, name) => (
            <PolicyPage kind={kind === 'operator' ? kind : 'regular'} vhost={vhost} name={name} />
          ),
        },
      },
    ],
  },
  {
    heading: 'Clients',
    sections: [
      {
        segment: 'connections',
        title: 'Connections',
        icon: 'connection',
        pages: { 0: () => <ConnectionsPage />, 1: (name) => <ConnectionPage name={name} /> },
      },
      {
        segment: 'channels',
        title: 'Channels',
        icon: 'channel',
        pages: { 0: () => <ChannelsPage />, 1: (name) => <ChannelPage name={name} /> },
      },
      { segment: 'consumers', title: 'Consumers', icon: 'consumer', pages: { 0: () => <ConsumersPage /> } },
      {
        segment: 'groups',
        title: 'Consumer groups',
        icon: 'group',
        pages: {
          0: () => <GroupsPage />,
          3: (vhost, queue, name) => <GroupPage vhost={vhost} queue={queue} name={name} />,
        },
      },
    ],
  },
  {
    heading: 'Administration',
    sections: [
      {
        segment: 'nodes',
        title: 'Cluster',
        icon: 'node',
        role: 'monitoring',
        pages: { 0: () => <ClusterPage />, 1: (name) => <NodePage name={name} /> },
      },
      {
        segment: 'vhosts',
        title: 'Virtual hosts',
        icon: 'vhost',
        role: 'administrator',
        pages: { 0: () => <VhostsPage />, 1: (name) => <VhostPage name={name} /> },
      },
      {
        segment: 'users',
        title: 'Users',
        icon: 'user',
        role: 'administrator',
        pages: { 0: () => <UsersPage />, 1: (name) => <UserPage name={name} /> },
      },
      {
        segment: 'definitions',
        title: 'Definitions',
        icon: 'file',
        role: 'administrator',
        pages: { 0: () => <DefinitionsPage /> },
      },
    ],
  },
];

export function resolvePage([first, ...names]: string[]): VNode | undefined {
  const section = NAVIGATION.flatMap(({ sections }) => sections).find(({ segment }) => segment === first);
  return section?.pages[names.length]?.(...names);
}
