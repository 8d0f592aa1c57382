import { buildApiPath, createResource, sendRequest } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { PolicyInfo, PolicyTarget } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EmptyState, DescriptionList, KeyValueList } from '../components/display.tsx';
import { EntriesField, readEntries } from '../components/entries-field.tsx';
import { type FormValues, SelectField, TextField } from '../components/form.tsx';
import { Breadcrumb, type ResourceName, getResourceKey, type PolicyKind, PolicyLink } from '../components/links.tsx';
import { LiveList, createVhostColumn } from '../components/live-list.tsx';
import { Resource } from '../components/async-content.tsx';
import { VhostField } from '../components/name-fields.tsx';
import { Card, PageHeader, Tabs } from '../components/page.tsx';
import type { Columns } from '../components/table.tsx';
import { OPERATOR_POLICY_KEYS, POLICY_KEYS } from '../forms/known-keys.ts';
import { getQueryValue } from '../router.ts';
import { vhostFilterSegments } from '../vhost-filter.ts';

const TARGETS: Record<PolicyTarget, string> = {
  queues: 'all queues',
  classic_queues: 'classic queues',
  quorum_queues: 'quorum queues',
  streams: 'streams',
  exchanges: 'exchanges',
  all: 'queues and exchanges',
};

const KINDS = {
  regular: {
    noun: 'policy',
    segment: 'policies',
    role: 'policymaker',
    keys: POLICY_KEYS,
    purpose: 'Choose New policy to set limits, expiry or dead-lettering on every queue whose name matches a pattern.',
  },
  operator: {
    noun: 'operator policy',
    segment: 'operator-policies',
    role: 'administrator',
    keys: OPERATOR_POLICY_KEYS,
    purpose: 'An operator policy caps what arguments and other policies may ask for. An administrator can add one.',
  },
} as const;

function PolicyForm({ kind, policy }: { kind: PolicyKind; policy?: PolicyInfo }) {
  const { noun, segment, keys } = KINDS[kind];
  async function save(values: FormValues): Promise<string> {
    const name = values.getString('name');
    const path = buildApiPath([segment, policy?.vhost ?? values.getString('vhost'), name]);
    const body = {
      pattern: values.getString('pattern'),
      'apply-to': values.getString('target'),
      priority: Number(values.getString('priority')),
      definition: readEntries(values, 'definition'),
    };
    await (policy ? sendRequest('PUT', path, body) : createResource(noun, path, body));
    return `Saved ${noun} “${name}”.`;
  }
  return (
    <FormDialog title={`${policy ? 'Edit' : 'New'} ${noun}`} submitLabel="Save policy" onSubmit={save}>
      <div class="field-row">
        <TextField label="Name" name="name" defaultValue={policy?.name} readOnly={Boolean(policy)} required />
        {!policy && <VhostField />}
      </div>
      <TextField
        label="Pattern"
        name="pattern"
        defaultValue={policy?.pattern}
        placeholder="^orders\."
        hint="A regular expression that names must match. Left empty, it matches them all."
      />
      <div class="field-row">
        <SelectField
          label="Applies to"
          name="target"
          choices={Object.entries(TARGETS)}
          initial={policy?.['apply-to']}
        />
        <TextField
          label="Priority"
          name="priority"
          type="number"
          defaultValue={String(policy?.priority ?? 0)}
          hint="Of those that match, the highest applies."
        />
      </div>
      <EntriesField label="Definition" name="definition" noun="setting" known={keys} initial={policy?.definition} />
    </FormDialog>
  );
}

function PolicyList({ kind }: { kind: PolicyKind }) {
  const { segment, purpose } = KINDS[kind];
  const noun = segment.replace('-', ' ');
  const columns: Columns<PolicyInfo> = [
    { title: 'Name', sort: 'name', cell: ({ vhost, name }) => <PolicyLink kind={kind} vhost={vhost} name={name} /> },
    createVhostColumn(({ vhost }) => vhost),
    { title: 'Pattern', sort: 'pattern', cell: ({ pattern }) => <code>{pattern}</code> },
    { title: 'Applies to', sort: 'apply-to', rank: 'optional', cell: (policy) => TARGETS[policy['apply-to']] },
    { title: 'Definition', rank: 'secondary', cell: ({ definition }) => <KeyValueList items={definition} /> },
    { title: 'Priority', sort: 'priority', kind: 'number', cell: ({ priority }) => priority },
  ];
  return (
    <LiveList
      noun={noun}
      segments={[segment, ...vhostFilterSegments.value]}
      columns={columns}
      rowKey={getResourceKey}
      empty={
        <EmptyState icon="policy" title={`No ${noun}`}>
          {purpose}
        </EmptyState>
      }
    />
  );
}

export function PoliciesPage() {
  const kind = getQueryValue('tab') === 'operator' ? 'operator' : 'regular';
  return (
    <>
      <PageHeader
        title="Policies"
        summary="Settings for many queues or exchanges at once, changed without redeclaring them."
      >
        {hasRole(KINDS[kind].role) && (
          <Button
            label={`New ${KINDS[kind].noun}`}
            icon="plus"
            kind="primary"
            onClick={() => openDialog(<PolicyForm kind={kind} />)}
          />
        )}
      </PageHeader>
      <Tabs
        tabs={{
          regular: { title: 'Policies', content: <PolicyList kind="regular" /> },
          operator: { title: 'Operator policies', content: <PolicyList kind="operator" /> },
        }}
      />
    </>
  );
}

export function PolicyPage({ kind, vhost, name }: ResourceName & { kind: PolicyKind }) {
  const { noun, segment, role } = KINDS[kind];
  const segments = [segment, vhost, name];
  return (
    <Resource<PolicyInfo> noun={noun} segments={segments} section="policies">
      {(policy) => (
        <>
          <PageHeader title={name} breadcrumb={<Breadcrumb title="Policies" section="policies" vhost={vhost} />}>
            {hasRole(role) && (
              <>
                <Button
                  label="Edit"
                  icon="edit"
                  onClick={() => openDialog(<PolicyForm kind={kind} policy={policy} />)}
                />
                <DeleteButton
                  resourceDescription={`${noun} “${name}”`}
                  segments={segments}
                  returnTo="policies"
                  consequence="Whatever it applies to loses these settings at once."
                />
              </>
            )}
          </PageHeader>
          <Card padded>
            <DescriptionList
              items={{
                Kind: noun,
                Pattern: <code>{policy.pattern}</code>,
                'Applies to': TARGETS[policy['apply-to']],
                Priority: policy.priority,
                Definition: <KeyValueList items={policy.definition} />,
              }}
            />
          </Card>
        </>
      )}
    </Resource>
  );
}
