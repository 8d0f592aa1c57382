import { buildApiPath, fetchJson } from '../client/http.ts';
import type { PublishResult } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { CheckField, type FormValues, TextArea, TextField } from '../components/form.tsx';
import { getExchangeSegments, getExchangeTitle } from '../components/links.tsx';
import { MESSAGE_HEADERS, MESSAGE_PROPERTIES } from './known-keys.ts';

/** A queue is reached through the default exchange, by its name. */
type Target = { vhost: string; exchange?: string; queue?: string };

function PublishForm({ vhost, exchange = '', queue }: Target) {
  async function publish(values: FormValues): Promise<string> {
    const path = buildApiPath([...getExchangeSegments({ vhost, name: exchange }), 'publish']);
    const { routed } = await fetchJson<PublishResult>('POST', path, {
      routing_key: queue ?? values.getString('routing_key'),
      payload: values.getString('payload'),
      payload_encoding: values.isChecked('base64') ? 'base64' : 'string',
      properties: {
        delivery_mode: values.isChecked('persistent') ? 2 : 1,
        headers: readEntries(values, 'headers'),
        ...readEntries(values, 'properties'),
      },
    });
    if (!routed) throw new Error('The message reached no queue and was dropped. The route tester shows why.');
    return 'Published the message.';
  }

  return (
    <FormDialog
      title={`Publish to “${queue ?? getExchangeTitle(exchange)}”`}
      submitLabel="Publish message"
      onSubmit={publish}
    >
      {queue === undefined && <TextField label="Routing key" name="routing_key" />}
      <TextArea label="Payload" name="payload" />
      <div class="field-row">
        <CheckField label="Persistent" name="persistent" hint="Survives a restart in a durable queue." initial />
        <CheckField label="Base64" name="base64" hint="Decode the text above into bytes." />
      </div>
      <EntriesField label="Headers" name="headers" noun="header" known={MESSAGE_HEADERS} />
      <EntriesField label="Properties" name="properties" noun="property" known={MESSAGE_PROPERTIES} />
    </FormDialog>
  );
}

export function PublishButton(target: Target) {
  return <Button label="Publish" icon="send" onClick={() => openDialog(<PublishForm {...target} />)} />;
}
