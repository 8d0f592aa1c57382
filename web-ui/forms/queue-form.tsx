import { useSignal } from '@preact/signals';
import { buildApiPath, createResource } from '../client/http.ts';
import { Button } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { CheckField, type FormValues, SelectField, TextField } from '../components/form.tsx';
import { getQueueSegments } from '../components/links.tsx';
import { VhostField } from '../components/name-fields.tsx';
import { QUEUE_ARGUMENTS, STREAM_ARGUMENTS } from './known-keys.ts';

const TYPE_HINTS: Record<string, string> = {
  '': 'The default type of the virtual host.',
  classic: 'Deletes a message once it is acknowledged.',
  quorum: 'Always durable, and stores transient messages too.',
  stream: 'Keeps messages after delivery, so they can be read again.',
};

async function createQueue(values: FormValues): Promise<string> {
  const name = values.getString('name');
  const type = values.getString('type');
  await createResource('queue', buildApiPath(getQueueSegments({ vhost: values.getString('vhost'), name })), {
    durable: values.isChecked('durable'),
    auto_delete: values.isChecked('auto_delete'),
    arguments: { ...(type && { 'x-queue-type': type }), ...readEntries(values, 'arguments') },
  });
  return `Created queue “${name}”.`;
}

function QueueForm({ vhost }: { vhost?: string }) {
  const type = useSignal('');
  return (
    <FormDialog title="New queue" submitLabel="Create queue" onSubmit={createQueue}>
      <TextField label="Name" name="name" required />
      <div class="field-row">
        <SelectField
          label="Type"
          name="type"
          hint={TYPE_HINTS[type.value]}
          choices={Object.keys(TYPE_HINTS).map((name) => [name, name || 'default'])}
          onChange={(selected) => (type.value = selected)}
        />
        <VhostField initial={vhost} />
      </div>
      <div class="field-row">
        <CheckField label="Durable" name="durable" hint="Survives a restart." initial />
        <CheckField label="Auto-delete" name="auto_delete" hint="Goes with its last consumer." />
      </div>
      <EntriesField
        label="Arguments"
        name="arguments"
        noun="argument"
        known={type.value === 'stream' ? STREAM_ARGUMENTS : QUEUE_ARGUMENTS}
      />
    </FormDialog>
  );
}

export function NewQueueButton({ vhost, kind }: { vhost?: string; kind?: 'primary' }) {
  return <Button label="New queue" icon="plus" kind={kind} onClick={() => openDialog(<QueueForm vhost={vhost} />)} />;
}
