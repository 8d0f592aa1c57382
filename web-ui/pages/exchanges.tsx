import type { ExchangeInfo } from '../client/types.ts';
import { Badge, EmptyState } from '../components/display.tsx';
import { ExchangeLink, getResourceKey, PolicyLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { PageHeader } from '../components/page.tsx';
import { type Columns, createRateColumn } from '../components/table.tsx';
import { NewExchangeButton } from '../forms/exchange-form.tsx';
import { vhostFilterSegments } from '../vhost-filter.ts';
import { isBuiltIn } from '../special-exchanges.ts';

export function ExchangeBadges({ exchange }: { exchange: ExchangeInfo }) {
  return (
    <span class="badges">
      <Badge tone="violet">{exchange.type}</Badge>
      {isBuiltIn(exchange.name) && <Badge>built in</Badge>}
      {!exchange.durable && (
        <Badge tone="warning" title="Does not survive a restart">
          transient
        </Badge>
      )}
      {exchange.auto_delete && <Badge>auto-delete</Badge>}
      {exchange.internal && <Badge>internal</Badge>}
      {'alternate-exchange' in exchange.arguments && <Badge>alternate</Badge>}
    </span>
  );
}

export function ExchangesPage() {
  const columns: Columns<ExchangeInfo> = [
    { title: 'Name', sort: 'name', cell: ({ vhost, name }) => <ExchangeLink vhost={vhost} name={name} /> },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'Type', sort: 'type', rank: 'secondary', cell: (exchange) => <ExchangeBadges exchange={exchange} /> },
    {
      title: 'Policy',
      sort: 'policy',
      rank: 'optional',
      cell: ({ vhost, policy }) => <PolicyLink vhost={vhost} name={policy} />,
    },
    createRateColumn('In', 'publish_in'),
    createRateColumn('Out', 'publish_out'),
  ];
  return (
    <>
      <PageHeader title="Exchanges" summary="Where messages are published, and routed on by bindings.">
        <NewExchangeButton kind="primary" />
      </PageHeader>
      <LiveList
        noun="exchanges"
        segments={['exchanges', ...vhostFilterSegments.value]}
        columns={columns}
        rowKey={getResourceKey}
        builtIn="Unused built-in exchanges"
        empty={
          <EmptyState icon="exchange" title="No exchanges in use yet">
            Choose New exchange, or declare one from a client. Bindings then say where its messages go.
          </EmptyState>
        }
      />
    </>
  );
}
