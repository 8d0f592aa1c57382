import { buildApiPath, sendRequest } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type {
  ClusterQueueInfo,
  ClusterStatus,
  InternalQueueParent,
  MirrorInfo,
  PromotionBody,
} from '../client/types.ts';
import { IconButton } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { Badge, Count, EmptyState, Meter, EmptyValue, Status } from '../components/display.tsx';
import { CheckField, type FormValues, SelectField } from '../components/form.tsx';
import { ExchangeLink, type ResourceName, getResourceKey, NodeLink, QueueLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import type { Columns } from '../components/table.tsx';
import { formatCount } from '../format.ts';
import type { Query } from '../router.ts';

export const HEALTH = {
  healthy: { tone: 'accent', meaning: 'every replica is in sync' },
  degraded: { tone: 'warning', meaning: 'a replica is missing' },
  waiting: { tone: 'danger', meaning: 'too few replicas to confirm' },
  down: { tone: 'danger', meaning: 'no leader' },
} as const;

/** An internal queue links to the queue or exchange that owns it. */
export function ClusterQueueLink({ vhost, name, hidden }: ResourceName & { hidden?: InternalQueueParent }) {
  if (!hidden) return <QueueLink vhost={vhost} name={name} />;
  const isPartition = hidden.partition !== undefined;
  const Link = isPartition ? QueueLink : ExchangeLink;
  return (
    <>
      <Link vhost={vhost} name={hidden.of} />{' '}
      <span class="muted">{isPartition ? `partition ${hidden.partition}` : 'deferred messages'}</span>
    </>
  );
}

function FollowerBadge({ mirror: { node, state, lag, progress } }: { mirror: MirrorInfo }) {
  if (state === 'down') return <Badge tone="danger">{node} down</Badge>;
  if (state === 'in-sync') return <Badge tone="accent">{node} in sync</Badge>;
  return (
    <Badge tone="warning" title={`${formatCount(lag)} behind`}>
      {node} syncing <Meter label={`Sync of ${node}`} tone="warning" fraction={progress} />
      {Math.floor(progress * 100)}%
    </Badge>
  );
}

function PromotionForm({ queue, cluster }: { queue: ClusterQueueInfo; cluster: ClusterStatus }) {
  const isDown = queue.state === 'down';
  const candidates = isDown
    ? cluster.nodes.filter(({ state }) => state === 'running').map(({ name }) => name)
    : queue.mirrors.filter(({ state }) => state === 'in-sync').map(({ node }) => node);
  async function promote(values: FormValues): Promise<string> {
    const body: PromotionBody = { node: values.getString('node'), accept_loss: values.isChecked('accept_loss') };
    await sendRequest('POST', buildApiPath(['cluster', 'queues', queue.vhost, queue.name, 'promote']), body);
    return `“${body.node}” leads “${queue.name}” now.`;
  }
  return (
    <FormDialog
      title={`Change the leader of “${queue.name}”?`}
      submitLabel="Promote"
      destructive={isDown}
      onSubmit={promote}
    >
      <p class="confirmation">
        {isDown
          ? `No in-sync replica is running. Start “${queue.leader}” again if you can: any other node may lack confirmed messages.`
          : 'No message is lost. Those that are unacknowledged are redelivered.'}
      </p>
      <SelectField label="New leader" name="node" choices={candidates} />
      {isDown && (
        <CheckField label="Accept the loss" name="accept_loss" hint="What that node lacks is lost permanently." />
      )}
    </FormDialog>
  );
}

const canBePromoted = ({ state, mirrors }: ClusterQueueInfo) =>
  state === 'down' || mirrors.some((mirror) => mirror.state === 'in-sync');

export function ReplicaList({ cluster, filter }: { cluster: ClusterStatus; filter: Query }) {
  const columns: Columns<ClusterQueueInfo> = [
    {
      title: 'Queue',
      cell: ({ vhost, name, hidden }) => <ClusterQueueLink vhost={vhost} name={name} hidden={hidden} />,
    },
    filter.vhost === undefined && createVhostColumn(({ vhost }) => vhost),
    {
      title: 'State',
      sort: 'state',
      cell: ({ state, unknown_nodes: unknownNodes }) => (
        <>
          <Status tone={HEALTH[state].tone}>{state}</Status>
          {unknownNodes && <span class="subline">policy names unknown nodes: {unknownNodes.join(', ')}</span>}
        </>
      ),
    },
    { title: 'Leader', sort: 'leader', cell: ({ leader }) => <NodeLink name={leader} /> },
    {
      title: 'Followers',
      rank: 'secondary',
      cell: ({ mirrors }) =>
        mirrors.length === 0 ? (
          <EmptyValue />
        ) : (
          <span class="badges">
            {mirrors
              .toSorted((a, b) => a.node.localeCompare(b.node))
              .map((mirror) => (
                <FollowerBadge key={mirror.node} mirror={mirror} />
              ))}
          </span>
        ),
    },
    {
      title: 'Lag',
      kind: 'number',
      rank: 'secondary',
      cell: ({ mirrors }) => <Count value={Math.max(0, ...mirrors.map(({ lag }) => lag))} />,
    },
    { title: 'Epoch', sort: 'epoch', kind: 'number', rank: 'optional', cell: ({ epoch }) => epoch },
    hasRole('administrator') && {
      title: 'Promote',
      kind: 'control',
      cell: (queue) =>
        canBePromoted(queue) && (
          <IconButton
            label={`Change the leader of ${queue.name}`}
            icon="channel"
            onClick={() => openDialog(<PromotionForm queue={queue} cluster={cluster} />)}
          />
        ),
    },
  ];
  return (
    <LiveList
      noun="queues"
      segments={['cluster', 'queues']}
      filter={filter}
      initialSort=""
      columns={columns}
      rowKey={getResourceKey}
      empty={
        <EmptyState icon="queue" title={filter.state ? `No queue is ${filter.state}` : 'No queues yet'}>
          A durable queue gets three replicas, unless a policy with <code>ha-mode</code> says otherwise.
        </EmptyState>
      }
    />
  );
}
