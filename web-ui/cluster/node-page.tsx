import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { NodeInfo, Overview } from '../client/types.ts';
import { SampledChart } from '../components/chart.tsx';
import { DescriptionList, Stat } from '../components/display.tsx';
import { Breadcrumb } from '../components/links.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { formatBytes, formatCount, formatDuration } from '../format.ts';
import { NodeAction, NodeStatus } from './nodes.tsx';
import { useCluster } from './status.ts';

export function NodePage({ name }: { name: string }) {
  const member = useCluster()?.nodes.find((node) => node.name === name);
  return (
    <Resource<NodeInfo> noun="node" segments={['nodes', name]}>
      {(node) => (
        <>
          <PageHeader
            title={name}
            breadcrumb={<Breadcrumb title="Cluster" section="nodes" />}
            summary={<NodeStatus node={{ ...node, member }} />}
          >
            {member && <NodeAction member={member} />}
          </PageHeader>
          {node.running && <NodeStats node={node} />}
        </>
      )}
    </Resource>
  );
}

function NodeStats({ node }: { node: NodeInfo }) {
  const listeners =
    useLive<Overview>(buildApiPath(['overview'])).data?.listeners.filter((listener) => listener.node === node.name) ??
    [];
  return (
    <>
      <dl class="stats">
        <Stat label="Memory" note={`alarm at ${formatBytes(node.mem_limit)}`}>
          {formatBytes(node.mem_used)}
        </Stat>
        <Stat label="Disk free" note={`alarm below ${formatBytes(node.disk_free_limit)}`}>
          {formatBytes(node.disk_free)}
        </Stat>
        <Stat label="Open files" note={`of ${formatCount(node.fd_total)}`}>
          {formatCount(node.fd_used)}
        </Stat>
        <Stat label="Uptime">{formatDuration(node.uptime)}</Stat>
      </dl>
      <div class="columns">
        <SampledChart
          title="Memory"
          format={formatBytes}
          series={[{ label: 'Used', tone: 'violet', value: node.mem_used }]}
        />
        <Card title="Details" padded>
          <DescriptionList
            items={{
              'Process id': node.os_pid,
              Processors: node.processors,
              'Listens on': listeners.map(({ protocol, ip_address, port }) => (
                <div>
                  <code>
                    {ip_address}:{port}
                  </code>{' '}
                  <span class="muted">{protocol}</span>
                </div>
              )),
            }}
          />
        </Card>
      </div>
    </>
  );
}
