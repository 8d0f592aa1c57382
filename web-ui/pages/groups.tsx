import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { GroupInfo, GroupPosition } from '../client/types.ts';
import { Button, IconButton } from '../components/button.tsx';
import { SampledChart } from '../components/chart.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { openDialog } from '../components/dialog.tsx';
import { EmptyState, Meter, Stat, Status } from '../components/display.tsx';
import { Breadcrumb, getGroupSegments, type GroupName, QueueLink, getQueueSegments } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { NotFound, AsyncContent } from '../components/async-content.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, createCountColumn, Table } from '../components/table.tsx';
import { formatCount, pluralize } from '../format.ts';
import { RewindForm } from '../forms/rewind-form.tsx';
import { buildHref } from '../router.ts';
import { vhostFilterSegments } from '../vhost-filter.ts';

const buildGroupHref = ({ vhost, queue, name }: GroupName) => buildHref(['groups', vhost, queue, name]);

/** The fraction of the retained messages that the group has consumed. */
function Progress({ positions }: { positions: GroupPosition[] }) {
  const retainedCount = positions.reduce((sum, { first_offset, next_offset }) => sum + next_offset - first_offset, 0);
  const lag = positions.reduce((sum, position) => sum + position.lag, 0);
  return <Meter label="Read so far" fraction={retainedCount === 0 ? 1 : 1 - lag / retainedCount} />;
}

function GroupStatus({ group: { consumers } }: { group: GroupInfo }) {
  return consumers === 0 ? <Status>idle</Status> : <Status tone="accent">{pluralize(consumers, 'consumer')}</Status>;
}

/** The groups of one stream, or else of them all. */
export function GroupList({ stream }: { stream?: { vhost: string; name: string } }) {
  const columns: Columns<GroupInfo> = [
    { title: 'Group', sort: 'name', cell: (group) => <a href={buildGroupHref(group)}>{group.name}</a> },
    !stream && { title: 'Stream', sort: 'queue', cell: ({ vhost, queue }) => <QueueLink vhost={vhost} name={queue} /> },
    !stream && createVhostColumn(({ vhost }) => vhost),
    { title: 'State', sort: 'consumers', rank: 'secondary', cell: (group) => <GroupStatus group={group} /> },
    { title: 'Read so far', rank: 'secondary', cell: ({ positions }) => <Progress positions={positions} /> },
    createCountColumn('Lag', 'lag'),
    createCountColumn('Unacked', 'unacknowledged', 'optional'),
    {
      title: 'Rewind',
      kind: 'control',
      cell: (group) => (
        <IconButton
          label={`Rewind ${group.name}`}
          icon="undo"
          onClick={() => openDialog(<RewindForm group={group} />)}
        />
      ),
    },
  ];
  return (
    <LiveList
      noun="groups"
      segments={stream ? [...getQueueSegments(stream), 'groups'] : ['groups', ...vhostFilterSegments.value]}
      columns={columns}
      rowKey={buildGroupHref}
      empty={
        <EmptyState icon="group" title="No consumer groups">
          Consume from a stream with the argument <code>x-group</code>. Consumers that give the same name share the
          messages, and the broker stores their committed offset.
        </EmptyState>
      }
    />
  );
}

export function GroupsPage() {
  return (
    <>
      <PageHeader title="Consumer groups" summary="Who reads which stream, and how far behind they are." />
      <GroupList />
    </>
  );
}

export function GroupPage({ vhost, queue, name }: GroupName) {
  const response = useLive<GroupInfo[]>(
    buildApiPath([...getQueueSegments({ vhost, name: queue }), 'groups'], { name }),
  );
  const group = response.data?.find((candidate) => candidate.name === name);
  if (group) return <Group group={group} />;
  return (
    <AsyncContent response={response}>{() => <NotFound noun="group" name={name} section="groups" />}</AsyncContent>
  );
}

function Group({ group }: { group: GroupInfo }) {
  const { vhost, queue, name, positions } = group;
  const columns: Columns<GroupPosition> = [
    positions.length > 1 && { title: 'Partition', cell: ({ partition }) => partition },
    { title: 'Read so far', rank: 'secondary', cell: (position) => <Progress positions={[position]} /> },
    createCountColumn('Oldest kept', 'first_offset', 'secondary'),
    createCountColumn('Committed offset', 'offset'),
    createCountColumn('End', 'next_offset', 'secondary'),
    createCountColumn('Lag', 'lag'),
  ];
  return (
    <>
      <PageHeader
        title={name}
        breadcrumb={<Breadcrumb title="Consumer groups" section="groups" vhost={vhost} />}
        summary={
          <>
            Reads the stream <QueueLink vhost={vhost} name={queue} />
          </>
        }
      >
        <Button label="Rewind" icon="undo" onClick={() => openDialog(<RewindForm group={group} />)} />
        <DeleteButton
          resourceDescription={`group “${name}”`}
          segments={getGroupSegments(group)}
          returnTo="groups"
          consequence="The broker deletes its committed offset. The messages stay in the stream."
        />
      </PageHeader>
      <dl class="stats">
        <Stat label="Lag" note="messages behind the end">
          {formatCount(group.lag)}
        </Stat>
        <Stat label="Unacked" note={`with ${pluralize(group.consumers, 'consumer')}`}>
          {formatCount(group.unacknowledged)}
        </Stat>
      </dl>
      <SampledChart
        title="Lag"
        format={formatCount}
        series={[{ label: 'Behind', tone: 'warning', value: group.lag }]}
      />
      <Card title="Offsets">
        <Table label="offsets" columns={columns} rows={positions} rowKey={({ partition }) => `${partition}`} />
      </Card>
    </>
  );
}
