import { useSignal } from '@preact/signals';
import { useEffect, useRef } from 'preact/hooks';
import { buildApiPath, fetchJson } from '../client/http.ts';
import type { BindingInfo, RouteStep, RouteTest } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { Badge, Banner, EmptyState, Status } from '../components/display.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { TextField, useSubmission } from '../components/form.tsx';
import { getExchangeSegments, getExchangeTitle, QueueLink } from '../components/links.tsx';
import { NameField, VhostField } from '../components/name-fields.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, Table } from '../components/table.tsx';
import { formatCount, pluralize } from '../format.ts';
import { getBindingPath } from '../forms/binding-form.tsx';
import { getQueryValue, updateQuery } from '../router.ts';
import { defaultVhost } from '../vhost-filter.ts';
import { BINDING_COLUMNS } from './bindings.tsx';

/** A fanout may route to any number of queues, so the displayed results are limited. */
const MAX_VISIBLE_RESULTS = 100;
const VIA_LABELS = { publish: 'published here', binding: 'reached by a binding', alternate: 'alternate exchange' };

export function RouteTesterPage() {
  const vhost = useSignal(getQueryValue('vhost'));
  const result = useSignal<(RouteTest & { vhost: string }) | undefined>();
  const { submit, failure } = useSubmission(async (values) => {
    const exchange = { vhost: values.getString('vhost'), name: values.getString('exchange') };
    const key = values.getString('routing_key');
    updateQuery({ vhost: exchange.vhost, exchange: exchange.name, key });
    result.value = undefined;
    const body = { routing_key: key, headers: readEntries(values, 'headers') };
    result.value = {
      ...(await fetchJson<RouteTest>('POST', buildApiPath([...getExchangeSegments(exchange), 'route']), body)),
      vhost: exchange.vhost,
    };
  });
  const form = useRef<HTMLFormElement>(null);
  // An address that names a key shows its outcome at once.
  useEffect(() => (getQueryValue('key') ? form.current!.requestSubmit() : undefined), []);
  const chosenVhost = vhost.value || defaultVhost.value;

  return (
    <>
      <PageHeader title="Route tester" summary="See where a message would go. Nothing is published." />
      <Card padded>
        <form ref={form} class="stack" onSubmit={submit}>
          <div class="field-row">
            <VhostField initial={chosenVhost} onChange={(selected) => (vhost.value = selected)} />
            <NameField
              label="Exchange"
              name="exchange"
              from={['exchanges', chosenVhost]}
              initial={getQueryValue('exchange')}
              placeholder="(default)"
            />
            <TextField label="Routing key" name="routing_key" defaultValue={getQueryValue('key')} />
          </div>
          <EntriesField label="Headers" name="headers" noun="header" />
          {failure && <Banner>{failure}</Banner>}
          <div>
            <Button label="Test route" icon="tester" kind="primary" />
          </div>
        </form>
      </Card>
      {result.value ? (
        <RouteResult {...result.value} />
      ) : (
        <EmptyState icon="tester" title="Try a message">
          Give an exchange and a key to see which bindings match, and which queues would get a copy.
        </EmptyState>
      )}
    </>
  );
}

function RouteResult({ vhost, queues, steps }: RouteTest & { vhost: string }) {
  return (
    <>
      {queues.length === 0 ? (
        <Banner tone="warning">
          <strong>No queue would get this message.</strong> It would be dropped, or returned if it is mandatory.
        </Banner>
      ) : (
        <Banner tone="accent" icon="check">
          <div class="row">
            <strong>{pluralize(queues.length, 'queue')} would get this message:</strong>
            {queues.slice(0, MAX_VISIBLE_RESULTS).map((name) => (
              <span class="destination" key={name}>
                <QueueLink vhost={vhost} name={name} />
              </span>
            ))}
            {queues.length > MAX_VISIBLE_RESULTS && '…'}
          </div>
        </Banner>
      )}
      {steps.map((step, index) => (
        <Step key={step.exchange} step={step} number={index + 1} />
      ))}
    </>
  );
}

function Step({ step, number }: { step: RouteStep; number: number }) {
  const matched = new Set(step.matched);
  const rows = [...step.matched.slice(0, MAX_VISIBLE_RESULTS), ...step.unmatched];
  const total = step.matched.length + step.unmatched_count;
  const columns: Columns<BindingInfo> = [
    {
      title: 'Result',
      cell: (binding) =>
        matched.has(binding) ? (
          <Status tone="accent">matches</Status>
        ) : (
          <span class="zero">
            <Status>no match</Status>
          </span>
        ),
    },
    BINDING_COLUMNS.key,
    BINDING_COLUMNS.destination,
    BINDING_COLUMNS.arguments,
  ];
  const badges = (
    <>
      <span class="hint">{VIA_LABELS[step.via]}</span>
      <Badge tone="violet">{step.type}</Badge>
    </>
  );
  return (
    <Card title={`${number}. ${getExchangeTitle(step.exchange)}`} actions={badges}>
      {rows.length > 0 && (
        <Table
          label="bindings"
          columns={columns}
          rows={rows}
          rowKey={getBindingPath}
          isCurrent={(binding) => matched.has(binding)}
        />
      )}
      <p class="pager">
        {total === 0
          ? 'No binding leads on from here.'
          : `${formatCount(step.matched.length)} of ${pluralize(total, 'binding')} matched.`}
      </p>
    </Card>
  );
}
