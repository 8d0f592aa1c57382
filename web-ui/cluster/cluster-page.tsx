import { useFetched, useLive } from '../client/hooks.ts';
import { buildApiPath, sendRequest } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { ClusterStatus, FeatureFlag, Overview } from '../client/types.ts';
import { Button, LinkButton } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { Banner, Stat, Status } from '../components/display.tsx';
import { type FormValues, TextField } from '../components/form.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { Card, PageHeader, Tabs } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { formatBytes, formatCount } from '../format.ts';
import { buildHref, getQueryValue } from '../router.ts';
import { vhostFilter } from '../vhost-filter.ts';
import { ReplicaList, HEALTH } from './replicas.tsx';
import { NodeList } from './nodes.tsx';
import { Promotions } from './promotions.tsx';
import { RebalanceForm, RebalanceProgress } from './rebalance.tsx';
import { useCluster } from './status.ts';

export function ClusterPage() {
  const name = useLive<Overview>(buildApiPath(['overview'])).data?.cluster_name;
  const cluster = useCluster();
  const state = getQueryValue('state');
  return (
    <>
      <PageHeader title="Cluster" summary={name}>
        {hasRole('administrator') && (
          <Button label="Rename" icon="edit" onClick={() => openDialog(<RenameForm name={name} />)} />
        )}
        {cluster && hasRole('administrator') && (
          <Button label="Rebalance" icon="channel" onClick={() => openDialog(<RebalanceForm />)} />
        )}
      </PageHeader>
      {cluster && <Health cluster={cluster} />}
      <Tabs
        tabs={{
          nodes: {
            title: 'Nodes',
            content: (
              <>
                <NodeList />
                {cluster && <Promotions promotions={cluster.promotions} />}
              </>
            ),
          },
          queues: cluster && {
            title: 'Queues',
            content: (
              <>
                {state && (
                  <div>
                    <LinkButton
                      label={`Only ${state} queues`}
                      icon="close"
                      href={buildHref(['nodes'], { tab: 'queues' })}
                    />
                  </div>
                )}
                <ReplicaList cluster={cluster} filter={{ state, vhost: vhostFilter.value }} />
              </>
            ),
          },
          flags: hasRole('administrator') && { title: 'Feature flags', content: <FeatureFlags /> },
        }}
      />
    </>
  );
}

function Health({
  cluster: { node, etcd, etcd_storage: etcdStorage, problems, rebalance, queue_totals: totals },
}: {
  cluster: ClusterStatus;
}) {
  return (
    <>
      {etcd === 'unreachable' && (
        <Banner>
          <strong>{node} cannot reach etcd.</strong> Messages keep flowing, but definitions cannot change and no
          follower can be promoted.
        </Banner>
      )}
      {problems.map((problem) => (
        <Banner key={problem}>{problem}</Banner>
      ))}
      {rebalance && <RebalanceProgress status={rebalance} />}
      <dl class="stats">
        {(['healthy', 'degraded', 'waiting', 'down'] as const).map((state) => (
          <Stat
            key={state}
            label={`Queues ${state}`}
            note={HEALTH[state].meaning}
            tone={totals[state] > 0 ? HEALTH[state].tone : undefined}
          >
            <a href={buildHref(['nodes'], { tab: 'queues', state })}>{formatCount(totals[state])}</a>
          </Stat>
        ))}
        {etcdStorage.size_bytes !== undefined && (
          <Stat
            label="etcd size"
            note={etcdStorage.quota_bytes ? `of ${formatBytes(etcdStorage.quota_bytes)}` : undefined}
          >
            {formatBytes(etcdStorage.size_bytes)}
          </Stat>
        )}
      </dl>
    </>
  );
}

function RenameForm({ name }: { name?: string }) {
  async function rename(values: FormValues): Promise<string> {
    await sendRequest('PUT', buildApiPath(['cluster-name']), { name: values.getString('name') });
    return 'Renamed the cluster.';
  }
  return (
    <FormDialog title="Rename the cluster" submitLabel="Save" onSubmit={rename}>
      <TextField label="Name" name="name" defaultValue={name} required hint="Clients and metrics see this name." />
    </FormDialog>
  );
}

const FLAG_COLUMNS: Columns<FeatureFlag> = [
  { title: 'Flag', cell: ({ name }) => <code>{name}</code> },
  { title: 'State', cell: ({ state }) => <Status tone="accent">{state}</Status> },
  { title: 'Description', rank: 'secondary', cell: ({ desc }) => desc },
];

function FeatureFlags() {
  const response = useFetched<FeatureFlag[]>(buildApiPath(['feature-flags']));
  return (
    <Card>
      <AsyncContent response={response}>
        {(flags) => <Table label="feature flags" columns={FLAG_COLUMNS} rows={flags} rowKey={({ name }) => name} />}
      </AsyncContent>
    </Card>
  );
}
