import { buildApiPath, sendRequest } from '../client/http.ts';
import type { PermissionInfo, TopicPermissionInfo } from '../client/types.ts';
import { Button, IconButton } from '../components/button.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EmptyState } from '../components/display.tsx';
import { type FormValues, TextField } from '../components/form.tsx';
import { UserLink, VhostLink } from '../components/links.tsx';
import { LiveList } from '../components/live-list.tsx';
import { NameField, VhostField } from '../components/name-fields.tsx';
import type { Column, Columns } from '../components/table.tsx';

type Permission = Pick<PermissionInfo, 'user' | 'vhost'> & Partial<PermissionInfo & TopicPermissionInfo>;
type PermissionType = 'configure' | 'write' | 'read';
type PermissionKind = {
  title: string;
  segment: string;
  byExchange: boolean;
  permissionTypes: [PermissionType, string, string][];
  purpose: string;
  deleteConsequence: string;
};
/** The user or vhost whose page shows the lists. */
type Owner = { user: string; vhost?: undefined } | { vhost: string; user?: undefined };

const KINDS: PermissionKind[] = [
  {
    title: 'Permissions',
    segment: 'permissions',
    byExchange: false,
    permissionTypes: [
      ['configure', 'Configure', 'Names that the user may declare and delete.'],
      ['write', 'Write', 'Names that the user may publish to.'],
      ['read', 'Read', 'Names that the user may consume and bind from.'],
    ],
    purpose: 'A user can connect to a virtual host only with permissions in it. Choose Set permissions.',
    deleteConsequence: 'The user will no longer be able to use this virtual host.',
  },
  {
    title: 'Topic permissions',
    segment: 'topic-permissions',
    byExchange: true,
    permissionTypes: [
      ['write', 'Write', 'Routing keys that the user may publish with.'],
      ['read', 'Read', 'Routing keys that the user may bind with.'],
    ],
    purpose: 'Set some to limit the routing keys that a user may use on a topic exchange.',
    deleteConsequence: 'The user will be free to use any routing key on this exchange.',
  },
];

function PermissionForm({ kind, permission }: { kind: PermissionKind; permission: Partial<Permission> }) {
  async function save(values: FormValues): Promise<string> {
    const user = permission.user ?? values.getString('user');
    const fields = [
      ...kind.permissionTypes.map(([permissionType]) => permissionType),
      ...(kind.byExchange ? ['exchange'] : []),
    ];
    const body = Object.fromEntries(fields.map((field) => [field, values.getString(field)]));
    await sendRequest('PUT', buildApiPath([kind.segment, permission.vhost ?? values.getString('vhost'), user]), body);
    return `Saved the ${kind.title.toLowerCase()} of “${user}”.`;
  }
  const title = [
    kind.title,
    permission.user && `of “${permission.user}”`,
    permission.vhost && `in “${permission.vhost}”`,
  ]
    .filter(Boolean)
    .join(' ');
  return (
    <FormDialog title={title} submitLabel="Save permissions" onSubmit={save}>
      <p class="muted">
        Each is a regular expression: <code>.*</code> allows everything, and an empty one nothing.
      </p>
      {permission.user === undefined && <NameField label="User" name="user" from={['users']} />}
      {permission.vhost === undefined && <VhostField />}
      {kind.byExchange && (
        <TextField
          label="Exchange"
          name="exchange"
          defaultValue={permission.exchange}
          readOnly={permission.exchange !== undefined}
          required
        />
      )}
      {kind.permissionTypes.map(([permissionType, label, hint]) => (
        <TextField
          key={permissionType}
          label={label}
          name={permissionType}
          hint={hint}
          defaultValue={permission[permissionType] ?? '.*'}
        />
      ))}
    </FormDialog>
  );
}

function PermissionList({ kind, owner }: { kind: PermissionKind; owner: Owner }) {
  const noun = kind.title.toLowerCase();
  const isUserPage = owner.user !== undefined;
  const columns: Columns<Permission> = [
    isUserPage
      ? { title: 'Virtual host', sort: 'vhost', cell: ({ vhost }) => <VhostLink name={vhost} /> }
      : { title: 'User', sort: 'user', cell: ({ user }) => <UserLink name={user} /> },
    kind.byExchange && { title: 'Exchange', sort: 'exchange', cell: ({ exchange }) => exchange },
    ...kind.permissionTypes.map(([permissionType, title]): Column<Permission> => ({
      title,
      cell: (permission) =>
        permission[permissionType] ? <code>{permission[permissionType]}</code> : <span class="zero">nothing</span>,
    })),
    {
      title: 'Actions',
      kind: 'control',
      cell: (permission) => (
        <>
          <IconButton
            label={`Edit the ${noun}`}
            icon="edit"
            onClick={() => openDialog(<PermissionForm kind={kind} permission={permission} />)}
          />
          <DeleteButton
            resourceDescription={`the ${noun} of “${permission.user}” in “${permission.vhost}”`}
            consequence={kind.deleteConsequence}
            segments={[
              kind.segment,
              permission.vhost,
              permission.user,
              ...(permission.exchange === undefined ? [] : [permission.exchange]),
            ]}
          />
        </>
      ),
    },
  ];
  return (
    <LiveList
      title={kind.title}
      noun={noun}
      prefix={`${kind.segment}.`}
      columns={columns}
      initialSort={isUserPage ? 'vhost' : 'user'}
      segments={isUserPage ? ['users', owner.user, kind.segment] : ['vhosts', owner.vhost, kind.segment]}
      rowKey={({ user, vhost, exchange }) => JSON.stringify([user, vhost, exchange])}
      actions={
        <Button
          label={`Set ${noun}`}
          icon="plus"
          onClick={() => openDialog(<PermissionForm kind={kind} permission={owner} />)}
        />
      }
      empty={
        <EmptyState icon="user" title={`No ${noun}`}>
          {kind.purpose}
        </EmptyState>
      }
    />
  );
}

export function PermissionLists({ owner }: { owner: Owner }) {
  return (
    <>
      {KINDS.map((kind) => (
        <PermissionList key={kind.segment} kind={kind} owner={owner} />
      ))}
    </>
  );
}
