import type { ComponentChildren } from 'preact';
import type { BindingInfo } from '../client/types.ts';
import { EmptyState, KeyValueList, RoutingKey } from '../components/display.tsx';
import { Icon } from '../components/icon.tsx';
import { DestinationLink, ExchangeLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { PageHeader } from '../components/page.tsx';
import type { Column, Columns } from '../components/table.tsx';
import { getBindingPath, NewBindingButton, UnbindButton } from '../forms/binding-form.tsx';
import { vhostFilterSegments } from '../vhost-filter.ts';

export const BINDING_COLUMNS = {
  source: {
    title: 'From',
    sort: 'source',
    cell: ({ vhost, source }) => <ExchangeLink vhost={vhost} name={source} />,
  },
  key: { title: 'Routing key', sort: 'routing_key', cell: (binding) => <RoutingKey value={binding.routing_key} /> },
  destination: {
    title: 'To',
    sort: 'destination',
    cell: ({ vhost, destination, destination_type: kind }) => (
      <span class="with-icon" title={kind}>
        <Icon name={kind} size={14} />
        <DestinationLink kind={kind} vhost={vhost} name={destination} />
      </span>
    ),
  },
  arguments: { title: 'Arguments', rank: 'secondary', cell: (binding) => <KeyValueList items={binding.arguments} /> },
} satisfies Record<string, Column<BindingInfo>>;

type ListProps = { segments: string[]; title?: string; actions?: ComponentChildren; omit?: 'source' | 'destination' };

export function BindingList({ omit, ...list }: ListProps) {
  const columns: Columns<BindingInfo> = [
    omit !== 'source' && BINDING_COLUMNS.source,
    BINDING_COLUMNS.key,
    omit !== 'destination' && BINDING_COLUMNS.destination,
    !omit && createVhostColumn(({ vhost }) => vhost),
    BINDING_COLUMNS.arguments,
    // Every queue's binding from the default exchange is implicit, and cannot be removed.
    {
      title: 'Remove',
      kind: 'control',
      cell: (binding) => binding.source !== '' && <UnbindButton binding={binding} />,
    },
  ];
  return (
    <LiveList
      {...list}
      noun="bindings"
      columns={columns}
      rowKey={getBindingPath}
      builtIn={omit ? undefined : 'Those of the default exchange'}
      initialSort={omit === 'source' ? 'destination' : 'source'}
      empty={
        <EmptyState icon="binding" title="No bindings">
          Choose New binding to say which messages an exchange passes on, and where to.
        </EmptyState>
      }
    />
  );
}

export function BindingsPage() {
  return (
    <>
      <PageHeader title="Bindings" summary="The rules by which exchanges pass messages on.">
        <NewBindingButton kind="primary" />
      </PageHeader>
      <BindingList segments={['bindings', ...vhostFilterSegments.value]} />
    </>
  );
}
