import type { ChannelDetail, ChannelInfo } from '../client/types.ts';
import { Badge, EmptyState, DescriptionList, EmptyValue, Status } from '../components/display.tsx';
import { Breadcrumb, NodeLink, UserLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, createCountColumn, createRateColumn } from '../components/table.tsx';
import { RateChart } from '../components/traffic-charts.tsx';
import { formatCount } from '../format.ts';
import { buildHref } from '../router.ts';
import { getFilteredSegments } from '../vhost-filter.ts';
import { ConsumerTable, formatPrefetch } from './consumers.tsx';

/** The state of a connection or a channel. */
export function ClientStatus({ state }: { state: string }) {
  return <Status tone={state === 'running' ? 'accent' : 'warning'}>{state}</Status>;
}

function Mode({ channel }: { channel: ChannelInfo }) {
  if (channel.confirm) return <Badge>confirms</Badge>;
  return channel.transactional ? <Badge>transactions</Badge> : <EmptyValue />;
}

export function ChannelList({ segments, title }: { segments: string[]; title?: string }) {
  const columns: Columns<ChannelInfo> = [
    {
      title: 'Channel',
      sort: 'name',
      cell: ({ name, number, connection_details: peer }) => (
        <a href={buildHref(['channels', name])}>
          {peer.peer_host}:{peer.peer_port} ({number})
        </a>
      ),
    },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'User', sort: 'user', rank: 'optional', cell: ({ user }) => user },
    { title: 'Mode', rank: 'optional', cell: (channel) => <Mode channel={channel} /> },
    { title: 'State', sort: 'state', rank: 'secondary', cell: ({ state }) => <ClientStatus state={state} /> },
    createCountColumn('Consumers', 'consumer_count', 'optional'),
    createCountColumn('Unacked', 'messages_unacknowledged', 'secondary'),
    createRateColumn('Published', 'publish'),
    createRateColumn('Delivered', 'deliver_get'),
  ];
  return (
    <LiveList
      noun="channels"
      title={title}
      segments={segments}
      columns={columns}
      rowKey={({ name }) => name}
      empty={
        <EmptyState icon="channel" title="No channels">
          A client opens a channel on its connection to publish or consume.
        </EmptyState>
      }
    />
  );
}

export function ChannelsPage() {
  return (
    <>
      <PageHeader title="Channels" summary="The channels multiplexed on each connection." />
      <ChannelList segments={getFilteredSegments('channels')} />
    </>
  );
}

export function ChannelPage({ name }: { name: string }) {
  return (
    <Resource<ChannelDetail> noun="channel" segments={['channels', name]}>
      {(channel) => (
        <>
          <PageHeader
            title={name}
            breadcrumb={<Breadcrumb title="Channels" section="channels" vhost={channel.vhost} />}
            summary={<ClientStatus state={channel.state} />}
          />
          <div class="columns">
            <RateChart stats={channel.message_stats} />
            <Card title="Details" padded>
              <DescriptionList
                items={{
                  Connection: (
                    <a href={buildHref(['connections', channel.connection_details.name])}>
                      {channel.connection_details.name}
                    </a>
                  ),
                  User: <UserLink name={channel.user} />,
                  Node: <NodeLink name={channel.node} />,
                  Mode: <Mode channel={channel} />,
                  Prefetch: formatPrefetch(channel.prefetch_count),
                  'Shared prefetch': formatPrefetch(channel.global_prefetch_count),
                  Unacked: formatCount(channel.messages_unacknowledged),
                  Unconfirmed: formatCount(channel.messages_unconfirmed),
                }}
              />
            </Card>
          </div>
          <ConsumerTable consumers={channel.consumer_details} />
        </>
      )}
    </Resource>
  );
}
