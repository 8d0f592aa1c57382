import { buildApiPath, sendRequest } from '../client/http.ts';
import type { QueueDetail, QueueInfo } from '../client/types.ts';
import { ReplicaList } from '../cluster/replicas.tsx';
import { useCluster } from '../cluster/status.ts';
import { Button, LinkButton } from '../components/button.tsx';
import { SampledChart } from '../components/chart.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { showConfirmDialog } from '../components/dialog.tsx';
import { Banner, DescriptionList, KeyValueList, Stat } from '../components/display.tsx';
import {
  Breadcrumb,
  ExchangeLink,
  buildMapHref,
  type ResourceName,
  NodeLink,
  PolicyLink,
  getQueueSegments,
} from '../components/links.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader, Tabs } from '../components/page.tsx';
import { reportFailure } from '../components/toasts.tsx';
import { DepthChart, RateChart } from '../components/traffic-charts.tsx';
import { formatBytes, formatCount, formatRate, pluralize } from '../format.ts';
import { NewBindingButton } from '../forms/binding-form.tsx';
import { PublishButton } from '../forms/publish-form.tsx';
import { QueueBrowser } from '../messages/queue-browser.tsx';
import { RetryBrowser } from '../messages/retry-browser.tsx';
import { StreamBrowser } from '../messages/stream-browser.tsx';
import { BindingList } from './bindings.tsx';
import { ConsumerTable } from './consumers.tsx';
import { GroupList } from './groups.tsx';
import { PartitionTable } from './partitions.tsx';
import { QueueBadges, QueueStatus, getQueueSetting } from './queues.tsx';

const isStream = ({ type }: QueueInfo) => type === 'stream';

export function QueuePage({ vhost, name }: ResourceName) {
  const segments = getQueueSegments({ vhost, name });
  const cluster = useCluster();
  return (
    <Resource<QueueDetail> noun="queue" segments={segments}>
      {(queue) => (
        <>
          <PageHeader
            title={name}
            breadcrumb={<Breadcrumb title="Queues" section="queues" vhost={vhost} />}
            badges={<QueueBadges queue={queue} />}
          >
            <QueueActions queue={queue} />
          </PageHeader>
          {queue.state === 'paused' && (
            <Banner tone="warning" icon="pause">
              <strong>This queue is paused.</strong> It takes messages, but delivers none until you resume it.
            </Banner>
          )}
          {queue.state === 'failed' && (
            <Banner
              action={
                <Button
                  label="Restart"
                  onClick={() => reportFailure(sendRequest('PUT', buildApiPath([...segments, 'restart'])))}
                />
              }
            >
              <strong>This queue has failed: {queue.failure_reason}</strong> It keeps its messages, but takes and
              delivers none until you restart it.
            </Banner>
          )}
          {queue.state === 'down' ? (
            <Banner>
              <strong>This queue is down.</strong> No running node has all its messages. Start the nodes that held it,
              or promote another under Replicas.
            </Banner>
          ) : (
            <QueueStatCards queue={queue} />
          )}
          <Tabs
            tabs={{
              overview: { title: 'Overview', content: <QueueOverview queue={queue} /> },
              messages: queue.state !== 'down' && {
                title: 'Messages',
                count: queue.messages_ready,
                content: isStream(queue) ? <StreamBrowser stream={queue} /> : <QueueBrowser queue={queue} />,
              },
              // In a partition a message awaiting retry keeps its position among the ready messages.
              retries: queue.state !== 'down' &&
                queue.messages_delayed !== undefined &&
                queue.partitions === undefined && {
                  title: 'Retries',
                  count: queue.messages_delayed,
                  content: <RetryBrowser queue={queue} />,
                },
              groups: isStream(queue) && { title: 'Groups', content: <GroupList stream={queue} /> },
              partitions: queue.partitions !== undefined && {
                title: 'Partitions',
                count: queue.partitions,
                content: <PartitionTable queue={queue} />,
              },
              copies: cluster && {
                title: 'Replicas',
                content: <ReplicaList cluster={cluster} filter={{ vhost, queue: name }} />,
              },
              bindings: {
                title: 'Bindings',
                content: (
                  <BindingList
                    title="Bound from"
                    segments={[...segments, 'bindings']}
                    omit="destination"
                    actions={<NewBindingButton vhost={vhost} destination={name} />}
                  />
                ),
              },
              consumers: {
                title: 'Consumers',
                count: queue.consumers,
                content: <ConsumerTable consumers={queue.consumer_details} />,
              },
            }}
          />
        </>
      )}
    </Resource>
  );
}

function QueueActions({ queue }: { queue: QueueInfo }) {
  const segments = getQueueSegments(queue);
  const paused = queue.state === 'paused';
  const purge = () =>
    showConfirmDialog({
      title: `Purge queue “${queue.name}”?`,
      consequence: `This deletes every ready message, ${formatCount(queue.messages_ready)} at present, permanently. Unacknowledged ones stay.`,
      submitLabel: 'Purge',
      async action() {
        await sendRequest('DELETE', buildApiPath([...segments, 'contents']));
        return `Purged queue “${queue.name}”.`;
      },
    });
  return (
    <>
      <PublishButton vhost={queue.vhost} queue={queue.name} />
      <Button
        label={paused ? 'Resume' : 'Pause'}
        icon={paused ? 'play' : 'pause'}
        onClick={() => reportFailure(sendRequest('PUT', buildApiPath([...segments, paused ? 'resume' : 'pause'])))}
      />
      <LinkButton label="Map" icon="map" href={buildMapHref('queue', queue)} />
      {(!isStream(queue) || queue.state === 'failed') && <Button label="Purge" kind="danger" onClick={purge} />}
      <DeleteButton
        resourceDescription={`queue “${queue.name}”`}
        segments={segments}
        returnTo="queues"
        consequence={`The queue is deleted permanently, with its ${pluralize(queue.messages, 'message')} and its bindings. Its consumers are cancelled.`}
      />
    </>
  );
}

function QueueStatCards({ queue }: { queue: QueueInfo }) {
  const stats = queue.message_stats;
  return (
    <dl class="stats">
      <Stat label={isStream(queue) ? 'Kept' : 'Ready'} note={formatBytes(queue.message_bytes)}>
        {formatCount(queue.messages_ready)}
      </Stat>
      {isStream(queue) ? (
        <Stat label="Consumers">{formatCount(queue.consumers)}</Stat>
      ) : (
        <Stat label="Unacked" note={`with ${pluralize(queue.consumers, 'consumer')}`}>
          {formatCount(queue.messages_unacknowledged)}
        </Stat>
      )}
      {queue.messages_delayed !== undefined && (
        <Stat label="Waiting to retry" note="redelivered when due">
          {formatCount(queue.messages_delayed)}
        </Stat>
      )}
      <Stat label="Published" note={`${formatCount(stats.publish)} in all`}>
        {formatRate(stats.publish_details.rate)}
      </Stat>
      <Stat label="Delivered" note={`${formatCount(stats.deliver_get)} in all`}>
        {formatRate(stats.deliver_get_details.rate)}
      </Stat>
    </dl>
  );
}

function QueueOverview({ queue }: { queue: QueueInfo }) {
  const { vhost, message_stats: stats } = queue;
  const deadLetterExchange = getQueueSetting(queue, 'dead-letter-exchange');
  return (
    <div class="columns">
      <RateChart stats={stats} />
      {isStream(queue) ? (
        <SampledChart
          title="Stored messages"
          format={formatCount}
          series={[{ label: 'Kept', tone: 'blue', value: queue.messages }]}
        />
      ) : (
        <DepthChart counts={queue} />
      )}
      <Card title="Details" padded>
        <DescriptionList
          items={{
            State: <QueueStatus queue={queue} />,
            Node: <NodeLink name={queue.node} />,
            Durable: queue.durable ? 'yes' : 'no',
            'Dead letters go to': typeof deadLetterExchange === 'string' && (
              <ExchangeLink vhost={vhost} name={deadLetterExchange} />
            ),
            'Delivery limit': queue.delivery_limit,
            Redelivered: formatCount(stats.redeliver),
          }}
        />
      </Card>
      <Card title="Settings" padded>
        <DescriptionList
          items={{
            Arguments: <KeyValueList items={queue.arguments} />,
            Policy: <PolicyLink vhost={vhost} name={queue.policy} />,
            'Operator policy': queue.operator_policy && (
              <PolicyLink kind="operator" vhost={vhost} name={queue.operator_policy} />
            ),
            'Set by policy': <KeyValueList items={queue.effective_policy_definition} />,
          }}
        />
      </Card>
    </div>
  );
}
