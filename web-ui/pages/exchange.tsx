import type { ExchangeInfo } from '../client/types.ts';
import { LinkButton } from '../components/button.tsx';
import { SampledChart } from '../components/chart.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { Banner, DescriptionList, KeyValueList } from '../components/display.tsx';
import {
  Breadcrumb,
  getExchangeSegments,
  getExchangeTitle,
  buildMapHref,
  type ResourceName,
  PolicyLink,
} from '../components/links.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader, Tabs } from '../components/page.tsx';
import { formatCount, formatRate } from '../format.ts';
import { NewBindingButton } from '../forms/binding-form.tsx';
import { PublishButton } from '../forms/publish-form.tsx';
import { DelayedBrowser } from '../messages/delayed-browser.tsx';
import { buildHref } from '../router.ts';
import { DELAYED_TYPE, isBuiltIn, PREPARED_EXCHANGE, acceptsBindings } from '../special-exchanges.ts';
import { BindingList } from './bindings.tsx';
import { ExchangeBadges } from './exchanges.tsx';

export function ExchangePage(named: ResourceName) {
  return (
    <Resource<ExchangeInfo> noun="exchange" segments={getExchangeSegments(named)}>
      {(exchange) => <Exchange exchange={exchange} />}
    </Resource>
  );
}

function Exchange({ exchange }: { exchange: ExchangeInfo }) {
  const { vhost, name } = exchange;
  const segments = getExchangeSegments(exchange);
  return (
    <>
      <PageHeader
        title={getExchangeTitle(name)}
        breadcrumb={<Breadcrumb title="Exchanges" section="exchanges" vhost={vhost} />}
        badges={<ExchangeBadges exchange={exchange} />}
      >
        {!exchange.internal && <PublishButton vhost={vhost} exchange={name} />}
        <LinkButton label="Test a route" icon="tester" href={buildHref(['tester'], { vhost, exchange: name })} />
        {acceptsBindings(name) && <LinkButton label="Map" icon="map" href={buildMapHref('exchange', exchange)} />}
        {!isBuiltIn(name) && (
          <DeleteButton
            resourceDescription={`exchange “${name}”`}
            segments={segments}
            returnTo="exchanges"
            consequence="Its bindings go with it, and a client that publishes to it gets an error."
          />
        )}
      </PageHeader>
      <Tabs
        tabs={{
          overview: { title: 'Overview', content: <ExchangeOverview exchange={exchange} /> },
          delayed: exchange.type === DELAYED_TYPE && {
            title: 'Delayed messages',
            count: exchange.messages_held,
            content: <DelayedBrowser exchange={exchange} />,
          },
          sources: acceptsBindings(name) && {
            title: 'Bound from',
            content: (
              <BindingList
                title="Exchanges that route here"
                segments={[...segments, 'bindings', 'destination']}
                omit="destination"
                actions={<NewBindingButton vhost={vhost} destination={name} destination_type="exchange" />}
              />
            ),
          },
        }}
      />
    </>
  );
}

function ExchangeOverview({ exchange }: { exchange: ExchangeInfo }) {
  const { vhost, name, message_stats: stats } = exchange;
  return (
    <>
      <div class="columns">
        <SampledChart
          title="Message rates"
          format={formatRate}
          series={[
            { label: 'In', tone: 'accent', value: stats.publish_in_details.rate },
            { label: 'Out', tone: 'blue', value: stats.publish_out_details.rate },
          ]}
        />
        <Card title="Details" padded>
          <DescriptionList
            items={{
              'Messages in': formatCount(stats.publish_in),
              'Messages out': formatCount(stats.publish_out),
              Durable: exchange.durable ? 'yes' : 'no',
              Arguments: <KeyValueList items={exchange.arguments} />,
              Policy: <PolicyLink vhost={vhost} name={exchange.policy} />,
            }}
          />
        </Card>
      </div>
      {name === '' && (
        <Banner tone="neutral" icon="exchange">
          The default exchange takes no bindings. It routes a message to the queue that its routing key names.
        </Banner>
      )}
      {name === PREPARED_EXCHANGE && (
        <Banner
          tone="neutral"
          icon="prepared"
          action={<LinkButton label="Prepared messages" href={buildHref(['prepared'], { vhost })} />}
        >
          This exchange takes no bindings. A publish with the key commit or rollback settles a prepared message.
        </Banner>
      )}
      {acceptsBindings(name) && (
        <BindingList
          title="Routes to"
          segments={[...getExchangeSegments(exchange), 'bindings', 'source']}
          omit="source"
          actions={<NewBindingButton vhost={vhost} source={name} />}
        />
      )}
    </>
  );
}
