import { useLive } from '../client/hooks.ts';
import { buildApiPath, createResource, sendRequest } from '../client/http.ts';
import type { VhostInfo, VhostLimitName, VhostLimits } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EmptyState, DescriptionList, Tags } from '../components/display.tsx';
import { type FormValues, SelectField, TextField } from '../components/form.tsx';
import { Breadcrumb, VhostLink } from '../components/links.tsx';
import { LiveList } from '../components/live-list.tsx';
import { Resource } from '../components/async-content.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { type Columns, createCountColumn } from '../components/table.tsx';
import { formatCount, pluralize } from '../format.ts';
import { PermissionLists } from './permissions.tsx';

const LIMITS: [VhostLimitName, string][] = [
  ['max-connections', 'Max connections'],
  ['max-queues', 'Max queues'],
];

function VhostForm({ vhost }: { vhost?: VhostInfo }) {
  async function save(values: FormValues): Promise<string> {
    const name = values.getString('name');
    const path = buildApiPath(['vhosts', name]);
    const body = {
      description: values.getString('description'),
      tags: values.getString('tags'),
      default_queue_type: values.getString('type'),
    };
    await (vhost ? sendRequest('PUT', path, body) : createResource('virtual host', path, body));
    return `Saved virtual host “${name}”.`;
  }
  return (
    <FormDialog
      title={vhost ? 'Edit virtual host' : 'New virtual host'}
      submitLabel="Save virtual host"
      onSubmit={save}
    >
      <TextField label="Name" name="name" defaultValue={vhost?.name} readOnly={Boolean(vhost)} required />
      <TextField label="Description" name="description" defaultValue={vhost?.description} />
      <div class="field-row">
        <TextField label="Tags" name="tags" defaultValue={vhost?.tags.join(', ')} hint="Separated by commas." />
        <SelectField
          label="Default queue type"
          name="type"
          choices={['classic', 'quorum', 'stream']}
          initial={vhost?.default_queue_type}
        />
      </div>
    </FormDialog>
  );
}

function LimitsForm({ vhost, value }: VhostLimits) {
  async function save(values: FormValues): Promise<string> {
    for (const [limit] of LIMITS) {
      const path = buildApiPath(['vhost-limits', vhost, limit]);
      if (values.getString(limit) !== '') await sendRequest('PUT', path, { value: Number(values.getString(limit)) });
      else if (value[limit] !== undefined) await sendRequest('DELETE', path);
    }
    return 'Saved the limits.';
  }
  return (
    <FormDialog title={`Limits of “${vhost}”`} submitLabel="Save limits" onSubmit={save}>
      <div class="field-row">
        {LIMITS.map(([limit, label]) => (
          <TextField
            key={limit}
            label={label}
            name={limit}
            type="number"
            placeholder="no limit"
            defaultValue={value[limit]?.toString()}
          />
        ))}
      </div>
    </FormDialog>
  );
}

function Limits({ vhost }: { vhost: string }) {
  const { data } = useLive<VhostLimits[]>(buildApiPath(['vhost-limits', vhost]));
  const value = data?.[0]?.value ?? {};
  const renderLimit = (limit = -1) => (limit < 0 ? <span class="zero">no limit</span> : formatCount(limit));
  return (
    <Card
      title="Limits"
      padded
      actions={
        <Button
          label="Set limits"
          icon="edit"
          disabled={!data}
          onClick={() => openDialog(<LimitsForm vhost={vhost} value={value} />)}
        />
      }
    >
      <DescriptionList items={Object.fromEntries(LIMITS.map(([limit, label]) => [label, renderLimit(value[limit])]))} />
    </Card>
  );
}

const COLUMNS: Columns<VhostInfo> = [
  { title: 'Name', sort: 'name', cell: ({ name }) => <VhostLink name={name} /> },
  { title: 'Description', rank: 'secondary', cell: ({ description }) => <span class="muted">{description}</span> },
  { title: 'Tags', rank: 'optional', cell: ({ tags }) => <Tags items={tags} /> },
  createCountColumn('Ready', 'messages_ready'),
  createCountColumn('Unacked', 'messages_unacknowledged'),
];

export function VhostsPage() {
  return (
    <>
      <PageHeader title="Virtual hosts" summary="Separate spaces, each with its own queues, exchanges and permissions.">
        <Button label="New virtual host" icon="plus" kind="primary" onClick={() => openDialog(<VhostForm />)} />
      </PageHeader>
      <LiveList
        noun="virtual hosts"
        segments={['vhosts']}
        columns={COLUMNS}
        rowKey={({ name }) => name}
        empty={
          <EmptyState icon="vhost" title="No virtual hosts">
            Clients need one to connect to. Choose New virtual host.
          </EmptyState>
        }
      />
    </>
  );
}

export function VhostPage({ name }: { name: string }) {
  return (
    <Resource<VhostInfo> noun="virtual host" segments={['vhosts', name]}>
      {(vhost) => (
        <>
          <PageHeader
            title={name}
            breadcrumb={<Breadcrumb title="Virtual hosts" section="vhosts" />}
            summary={vhost.description}
          >
            <Button label="Edit" icon="edit" onClick={() => openDialog(<VhostForm vhost={vhost} />)} />
            <DeleteButton
              resourceDescription={`virtual host “${name}”`}
              segments={['vhosts', name]}
              returnTo="vhosts"
              consequence={`Every queue, exchange and policy in it is deleted permanently, with ${pluralize(vhost.messages, 'message')}. Its connections are closed.`}
            />
          </PageHeader>
          <div class="columns">
            <Card title="Details" padded>
              <DescriptionList
                items={{
                  Messages: `${formatCount(vhost.messages_ready)} ready, ${formatCount(vhost.messages_unacknowledged)} unacked`,
                  'Default queue type': vhost.default_queue_type,
                  'Deletion protection': vhost.protected_from_deletion ? 'on' : 'off',
                  Tags: <Tags items={vhost.tags} />,
                }}
              />
            </Card>
            <Limits vhost={name} />
          </div>
          <PermissionLists owner={{ vhost: name }} />
        </>
      )}
    </Resource>
  );
}
