import { useSignal } from '@preact/signals';
import { buildApiPath, createResource } from '../client/http.ts';
import { Button } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { CheckField, type FormValues, SelectField, TextField } from '../components/form.tsx';
import { getExchangeSegments } from '../components/links.tsx';
import { VhostField } from '../components/name-fields.tsx';
import { DELAYED_TYPE } from '../special-exchanges.ts';
import { EXCHANGE_ARGUMENTS } from './known-keys.ts';

const TYPE_HINTS: Record<string, string> = {
  direct: 'Routes by the exact key.',
  topic: 'Routes by patterns over the words of the key.',
  fanout: 'Copies to everything that is bound.',
  headers: 'Routes by headers, and ignores the key.',
  'x-consistent-hash': 'Shares messages out by a hash of the key.',
  [DELAYED_TYPE]: 'Holds a message for its x-delay.',
};

async function createExchange(values: FormValues): Promise<string> {
  const name = values.getString('name');
  const routing = values.getString('routing');
  await createResource('exchange', buildApiPath(getExchangeSegments({ vhost: values.getString('vhost'), name })), {
    type: values.getString('type'),
    durable: values.isChecked('durable'),
    auto_delete: values.isChecked('auto_delete'),
    internal: values.isChecked('internal'),
    arguments: { ...(routing && { 'x-delayed-type': routing }), ...readEntries(values, 'arguments') },
  });
  return `Created exchange “${name}”.`;
}

function ExchangeForm({ vhost }: { vhost?: string }) {
  const names = Object.keys(TYPE_HINTS);
  const type = useSignal('direct');
  return (
    <FormDialog title="New exchange" submitLabel="Create exchange" onSubmit={createExchange}>
      <TextField label="Name" name="name" required />
      <div class="field-row">
        <SelectField
          label="Type"
          name="type"
          initial="direct"
          choices={names}
          hint={TYPE_HINTS[type.value]}
          onChange={(selected) => (type.value = selected)}
        />
        {type.value === DELAYED_TYPE && (
          <SelectField
            label="Routes as"
            name="routing"
            choices={names.filter((name) => name !== DELAYED_TYPE)}
            hint="Once a message is due."
          />
        )}
        <VhostField initial={vhost} />
      </div>
      <div class="field-row">
        <CheckField label="Durable" name="durable" hint="Survives a restart." initial />
        <CheckField label="Auto-delete" name="auto_delete" hint="Goes with its last binding." />
        <CheckField label="Internal" name="internal" hint="Closed to publishers." />
      </div>
      <EntriesField label="Arguments" name="arguments" noun="argument" known={EXCHANGE_ARGUMENTS} />
    </FormDialog>
  );
}

export function NewExchangeButton({ vhost, kind }: { vhost?: string; kind?: 'primary' }) {
  return (
    <Button label="New exchange" icon="plus" kind={kind} onClick={() => openDialog(<ExchangeForm vhost={vhost} />)} />
  );
}
