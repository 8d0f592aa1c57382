import { useLive } from '../client/hooks.ts';
import { buildApiPath, sendRequest } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { ClusterNodeInfo, NodeInfo } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { showConfirmDialog } from '../components/dialog.tsx';
import { Count, Meter, EmptyValue, Status } from '../components/display.tsx';
import { NodeLink } from '../components/links.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { Card } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { reportFailure } from '../components/toasts.tsx';
import { formatBytes, formatDuration } from '../format.ts';
import { useCluster } from './status.ts';

/** `member` is set only in a cluster. */
type Node = NodeInfo & { member?: ClusterNodeInfo };

export function NodeStatus({ node }: { node: Node }) {
  const state = node.member?.state ?? (node.running ? 'running' : 'down');
  if (state === 'down' || state === 'unreachable') return <Status tone="danger">{state}</Status>;
  if (node.mem_alarm) return <Status tone="danger">low on memory</Status>;
  if (node.disk_free_alarm) return <Status tone="danger">low on disk</Status>;
  return <Status tone={state === 'draining' ? 'warning' : 'accent'}>{state}</Status>;
}

function MemoryGauge({ node }: { node: NodeInfo }) {
  return (
    <div class="gauge">
      <span>
        {formatBytes(node.mem_used)} <span class="muted">of {formatBytes(node.mem_limit)}</span>
      </span>
      <Meter
        label="Memory used"
        fraction={node.mem_used / node.mem_limit}
        tone={node.mem_alarm ? 'danger' : 'accent'}
      />
    </div>
  );
}

export function NodeAction({ member: { name, state } }: { member: ClusterNodeInfo }) {
  const drainPath = buildApiPath(['cluster', 'nodes', name, 'drain']);
  const drain = () =>
    showConfirmDialog({
      title: `Drain node “${name}”?`,
      consequence:
        'Its queues move to the other nodes, and it takes no new ones until you resume it or it restarts. Its clients stay connected.',
      submitLabel: 'Drain',
      async action() {
        await sendRequest('PUT', drainPath);
        return `Draining node “${name}”.`;
      },
    });
  const forget = () =>
    showConfirmDialog({
      title: `Forget node “${name}”?`,
      consequence:
        'It leaves the cluster permanently, and its replicas are rebuilt elsewhere. A queue whose only in-sync replica was there stays down.',
      submitLabel: 'Forget',
      async action() {
        await sendRequest('DELETE', buildApiPath(['cluster', 'nodes', name]));
        return `Forgot node “${name}”.`;
      },
    });
  if (!hasRole('administrator') || state === 'unreachable') return null;
  if (state === 'down') return <Button label="Forget" kind="danger" onClick={forget} />;
  if (state === 'draining')
    return <Button label="Resume" onClick={() => reportFailure(sendRequest('DELETE', drainPath))} />;
  return <Button label="Drain" onClick={drain} />;
}

/** A node that is down reports no metrics. */
const renderIfRunning = (cell: (node: NodeInfo) => string) => (node: NodeInfo) =>
  node.running ? cell(node) : <EmptyValue />;

export function NodeList() {
  const response = useLive<NodeInfo[]>(buildApiPath(['nodes']));
  const members = useCluster()?.nodes;
  const isCluster = members !== undefined;
  const columns: Columns<Node> = [
    {
      title: 'Node',
      cell: ({ name, member }) => (
        <>
          <NodeLink name={name} />
          {member && (
            <span class="subline">
              {member.address}
              {member.zone !== undefined && `, zone ${member.zone}`}
            </span>
          )}
        </>
      ),
    },
    { title: 'State', cell: (node) => <NodeStatus node={node} /> },
    {
      title: 'Memory',
      rank: 'optional',
      cell: (node) => (node.running ? <MemoryGauge node={node} /> : <EmptyValue />),
    },
    isCluster && {
      title: 'Leaders',
      kind: 'number',
      rank: 'secondary',
      cell: ({ member }) => <Count value={member?.leaders} />,
    },
    isCluster && {
      title: 'Followers',
      kind: 'number',
      rank: 'secondary',
      cell: ({ member }) => <Count value={member?.mirrors} />,
    },
    {
      title: 'Disk free',
      kind: 'number',
      rank: 'secondary',
      cell: renderIfRunning((node) => formatBytes(node.disk_free)),
    },
    { title: 'Uptime', kind: 'number', rank: 'optional', cell: renderIfRunning((node) => formatDuration(node.uptime)) },
    isCluster && { title: 'Action', kind: 'control', cell: ({ member }) => member && <NodeAction member={member} /> },
  ];
  const attachMember = (node: NodeInfo): Node => ({ ...node, member: members?.find(({ name }) => name === node.name) });
  return (
    <Card title="Nodes">
      <AsyncContent response={response}>
        {(nodes) => (
          <Table label="nodes" columns={columns} rows={nodes.map(attachMember)} rowKey={({ name }) => name} />
        )}
      </AsyncContent>
    </Card>
  );
}
