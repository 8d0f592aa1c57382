import { useLive } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { History, Overview } from '../client/types.ts';
import { NodeList } from '../cluster/nodes.tsx';
import { Segmented } from '../components/button.tsx';
import { Chart } from '../components/chart.tsx';
import { Banner, Stat } from '../components/display.tsx';
import { AsyncContent } from '../components/async-content.tsx';
import { PageHeader } from '../components/page.tsx';
import { DepthChart, RateChart, TrafficHistory } from '../components/traffic-charts.tsx';
import { formatBytes, formatCount, formatRate, pluralize } from '../format.ts';
import { NewQueueButton } from '../forms/queue-form.tsx';
import { buildHref, getQueryValue, updateQuery } from '../router.ts';

const RANGE_SECONDS = new Map([
  ['1 min', 60],
  ['5 min', 300],
  ['10 min', 600],
]);

export function OverviewPage() {
  const response = useLive<Overview>(buildApiPath(['overview']));
  const canMonitor = hasRole('monitoring');
  const range = RANGE_SECONDS.has(getQueryValue('range')) ? getQueryValue('range') : '1 min';
  return (
    <AsyncContent response={response}>
      {(overview) => (
        <>
          <PageHeader
            title="Overview"
            summary={`${overview.cluster_name} · ${overview.product_name} ${overview.product_version}`}
          >
            {canMonitor && (
              <Segmented
                label="Time shown"
                choices={[...RANGE_SECONDS.keys()]}
                value={range}
                onChange={(selected) => updateQuery({ range: selected })}
              />
            )}
          </PageHeader>
          {overview.object_totals.queues === 0 && (
            <Banner tone="accent" icon="queue" action={<NewQueueButton />}>
              <strong>The broker is ready.</strong> Connect an AMQP client, or create a first queue here.
            </Banner>
          )}
          <Totals overview={overview} />
          {canMonitor ? (
            <>
              <Charts seconds={RANGE_SECONDS.get(range)!} />
              <NodeList />
            </>
          ) : (
            <div class="columns">
              <RateChart stats={overview.message_stats} />
              <DepthChart counts={overview.queue_totals} />
            </div>
          )}
        </>
      )}
    </AsyncContent>
  );
}

function Totals({
  overview: { message_stats: stats, queue_totals: depth, object_totals: objects },
}: {
  overview: Overview;
}) {
  const unroutable = stats.drop_unroutable_details.rate + stats.return_unroutable_details.rate;
  return (
    <dl class="stats">
      <Stat label="Published" note={`${formatRate(unroutable)} unroutable`}>
        {formatRate(stats.publish_details.rate)}
      </Stat>
      <Stat label="Delivered" note={`${formatRate(stats.redeliver_details.rate)} redelivered`}>
        {formatRate(stats.deliver_get_details.rate)}
      </Stat>
      <Stat label="Ready" note={`${formatCount(depth.messages_unacknowledged)} unacked`}>
        <a href={buildHref(['queues'], { sort: 'messages_ready', reverse: true })}>
          {formatCount(depth.messages_ready)}
        </a>
      </Stat>
      <Stat label="Queues" note={pluralize(objects.exchanges, 'exchange')}>
        <a href={buildHref(['queues'])}>{formatCount(objects.queues)}</a>
      </Stat>
      <Stat label="Connections" note={pluralize(objects.channels, 'channel')}>
        <a href={buildHref(['connections'])}>{formatCount(objects.connections)}</a>
      </Stat>
      <Stat label="Consumers" note={`${formatRate(stats.ack_details.rate)} acked`}>
        <a href={buildHref(['consumers'])}>{formatCount(objects.consumers)}</a>
      </Stat>
    </dl>
  );
}

function Charts({ seconds }: { seconds: number }) {
  const { data: history } = useLive<History>(buildApiPath(['history'], { seconds }));
  if (!history) return null;
  const span = { seconds, times: history.time };
  return (
    <div class="columns">
      <TrafficHistory history={history} seconds={seconds} />
      <Chart
        {...span}
        title="Memory"
        format={formatBytes}
        series={[{ label: 'Used', tone: 'violet', values: history.memory }]}
      />
      <Chart
        {...span}
        title="Disk"
        format={formatBytes}
        series={[{ label: 'Free', tone: 'blue', values: history.disk_free }]}
      />
    </div>
  );
}
