import { buildApiPath, sendRequest } from '../client/http.ts';
import type { ConnectionInfo } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { SampledChart } from '../components/chart.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { Count, EmptyState, DescriptionList, KeyValueList } from '../components/display.tsx';
import { type FormValues, TextField } from '../components/form.tsx';
import { Breadcrumb, NodeLink, UserLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, createCountColumn } from '../components/table.tsx';
import { formatByteRate, formatBytes, formatCount, formatTime } from '../format.ts';
import { buildHref, navigate } from '../router.ts';
import { getFilteredSegments } from '../vhost-filter.ts';
import { ChannelList, ClientStatus } from './channels.tsx';

const formatPeerAddress = (connection: ConnectionInfo) => `${connection.peer_host}:${connection.peer_port}`;
const getConnectionTitle = (connection: ConnectionInfo) =>
  connection.user_provided_name ?? formatPeerAddress(connection);
const formatProtocol = (connection: ConnectionInfo) => `${connection.protocol}${connection.ssl ? ' with TLS' : ''}`;

export function ConnectionsPage() {
  const columns: Columns<ConnectionInfo> = [
    {
      title: 'Client',
      sort: 'name',
      cell: (connection) => (
        <>
          <a href={buildHref(['connections', connection.name])}>{getConnectionTitle(connection)}</a>
          {connection.user_provided_name && <span class="subline">{formatPeerAddress(connection)}</span>}
        </>
      ),
    },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'User', sort: 'user', rank: 'secondary', cell: ({ user }) => user },
    { title: 'State', sort: 'state', rank: 'secondary', cell: ({ state }) => <ClientStatus state={state} /> },
    {
      title: 'Connected',
      sort: 'connected_at',
      rank: 'optional',
      cell: (connection) => <span class="muted">{formatTime(connection.connected_at)}</span>,
    },
    createCountColumn('Channels', 'channels', 'optional'),
    {
      title: 'From client',
      sort: 'recv_oct_details.rate',
      kind: 'number',
      cell: (connection) => <Count value={connection.recv_oct_details.rate} format={formatByteRate} />,
    },
    {
      title: 'To client',
      sort: 'send_oct_details.rate',
      kind: 'number',
      cell: (connection) => <Count value={connection.send_oct_details.rate} format={formatByteRate} />,
    },
  ];
  return (
    <>
      <PageHeader title="Connections" summary="The clients that are connected now." />
      <LiveList
        noun="connections"
        segments={getFilteredSegments('connections')}
        columns={columns}
        rowKey={({ name }) => name}
        empty={
          <EmptyState icon="connection" title="No clients are connected">
            Point any AMQP 0-9-1 client at this broker, and it will show here.
          </EmptyState>
        }
      />
    </>
  );
}

function CloseForm({ connection }: { connection: ConnectionInfo }) {
  async function close(values: FormValues): Promise<string> {
    // A header carries bytes, so the text goes as its UTF-8.
    const reason = String.fromCharCode(...new TextEncoder().encode(values.getString('reason')));
    await sendRequest('DELETE', buildApiPath(['connections', connection.name]), undefined, { 'X-Reason': reason });
    navigate(buildHref(['connections']));
    return 'Closed the connection.';
  }
  return (
    <FormDialog
      title={`Close the connection of ${getConnectionTitle(connection)}?`}
      submitLabel="Close connection"
      destructive
      onSubmit={close}
    >
      <p class="confirmation">Its unacknowledged messages are requeued, and its exclusive queues are deleted.</p>
      <TextField
        label="Reason"
        name="reason"
        defaultValue="Closed from the console"
        required
        hint="The client is told this."
      />
    </FormDialog>
  );
}

export function ConnectionPage({ name }: { name: string }) {
  return (
    <Resource<ConnectionInfo> noun="connection" segments={['connections', name]}>
      {(connection) => (
        <>
          <PageHeader
            title={getConnectionTitle(connection)}
            breadcrumb={<Breadcrumb title="Connections" section="connections" vhost={connection.vhost} />}
            summary={<ClientStatus state={connection.state} />}
          >
            <Button
              label="Close"
              icon="close"
              kind="danger"
              onClick={() => openDialog(<CloseForm connection={connection} />)}
            />
          </PageHeader>
          <div class="columns">
            <SampledChart
              title="Traffic"
              format={formatByteRate}
              series={[
                { label: 'From client', tone: 'accent', value: connection.recv_oct_details.rate },
                { label: 'To client', tone: 'blue', value: connection.send_oct_details.rate },
              ]}
            />
            <Card title="Details" padded>
              <DescriptionList
                items={{
                  Address: <code>{name}</code>,
                  User: (
                    <>
                      <UserLink name={connection.user} /> <span class="muted">by {connection.auth_mechanism}</span>
                    </>
                  ),
                  Node: <NodeLink name={connection.node} />,
                  Protocol: formatProtocol(connection),
                  Connected: formatTime(connection.connected_at),
                  Heartbeat: connection.timeout === 0 ? 'off' : `${connection.timeout} s`,
                  Limits: `${formatCount(connection.channel_max)} channels, frames of ${formatBytes(connection.frame_max)}`,
                }}
              />
            </Card>
          </div>
          <ChannelList title="Channels" segments={['connections', name, 'channels']} />
          <Card title="Client properties" padded>
            <KeyValueList items={connection.client_properties} />
          </Card>
        </>
      )}
    </Resource>
  );
}
