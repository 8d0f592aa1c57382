import { useSignal } from '@preact/signals';
import { buildApiPath, sendRequest } from '../client/http.ts';
import type { BindingInfo } from '../client/types.ts';
import { Button, IconButton } from '../components/button.tsx';
import { showConfirmDialog, FormDialog, openDialog } from '../components/dialog.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { type FormValues, SelectField, TextField } from '../components/form.tsx';
import { NameField, VhostField } from '../components/name-fields.tsx';
import { pluralize } from '../format.ts';
import { defaultVhost } from '../vhost-filter.ts';
import { BINDING_ARGUMENTS } from './known-keys.ts';

type BindingEndpoints = Record<'vhost' | 'source' | 'destination' | 'destination_type', string>;

function getEndpointSegments({ vhost, source, destination, destination_type }: BindingEndpoints): string[] {
  return ['bindings', vhost, 'e', source, destination_type === 'queue' ? 'q' : 'e', destination];
}

export const getBindingPath = (binding: BindingInfo) =>
  buildApiPath([...getEndpointSegments(binding), binding.properties_key]);

async function createBinding(values: FormValues): Promise<string> {
  const [vhost, source, destination, destination_type] = ['vhost', 'source', 'destination', 'kind'].map((name) =>
    values.getString(name),
  );
  await sendRequest('POST', buildApiPath(getEndpointSegments({ vhost, source, destination, destination_type })), {
    routing_key: values.getString('routing_key'),
    arguments: readEntries(values, 'arguments'),
  });
  return `Bound “${destination}” to “${source}”.`;
}

export function BindingForm(defaults: Partial<BindingEndpoints>) {
  const vhost = useSignal(defaults.vhost ?? defaultVhost.value);
  const kind = useSignal(defaults.destination_type ?? 'queue');
  return (
    <FormDialog title="New binding" submitLabel="Create binding" onSubmit={createBinding}>
      <div class="field-row">
        <NameField label="From exchange" name="source" from={['exchanges', vhost.value]} initial={defaults.source} />
        <VhostField initial={vhost.value} onChange={(selected) => (vhost.value = selected)} />
      </div>
      <div class="field-row">
        <NameField
          label={`To ${kind.value}`}
          name="destination"
          from={[`${kind.value}s`, vhost.value]}
          initial={defaults.destination}
          autofocus={Boolean(defaults.source) && !defaults.destination}
        />
        <SelectField
          label="Destination type"
          name="kind"
          choices={['queue', 'exchange']}
          initial={kind.value}
          onChange={(selected) => (kind.value = selected)}
        />
      </div>
      <TextField
        label="Routing key"
        name="routing_key"
        autofocus={Boolean(defaults.source && defaults.destination)}
        hint="On a topic exchange, * stands for one word and # for any number of words."
      />
      <EntriesField label="Arguments" name="arguments" noun="argument" known={BINDING_ARGUMENTS} />
    </FormDialog>
  );
}

export function NewBindingButton({ kind, ...endpoints }: Partial<BindingEndpoints> & { kind?: 'primary' }) {
  return (
    <Button label="New binding" icon="plus" kind={kind} onClick={() => openDialog(<BindingForm {...endpoints} />)} />
  );
}

/** All `bindings` must have the same source and destination. */
export function confirmUnbinding(bindings: BindingInfo[]): void {
  const [{ source, destination, routing_key: key }] = bindings;
  const description = bindings.length === 1 ? 'the binding' : pluralize(bindings.length, 'binding');
  const keyDescription = bindings.length === 1 ? `by the key “${key}”` : 'by any of them';
  showConfirmDialog({
    title: `Remove ${description}?`,
    consequence: `“${source}” will no longer route to “${destination}” ${keyDescription}. Messages routed already stay where they are.`,
    submitLabel: 'Remove',
    async action() {
      for (const binding of bindings) await sendRequest('DELETE', getBindingPath(binding));
      return `Removed ${description}.`;
    },
  });
}

export function UnbindButton({ binding }: { binding: BindingInfo }) {
  return (
    <IconButton
      label={`Remove binding ${binding.routing_key}`}
      icon="trash"
      onClick={() => confirmUnbinding([binding])}
    />
  );
}
