import { buildApiPath, fetchJson, createResource, sendRequest } from '../client/http.ts';
import type { UserInfo } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { DeleteButton } from '../components/delete-button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { EmptyState, Tags } from '../components/display.tsx';
import { CheckField, type FormValues, TextField } from '../components/form.tsx';
import { Breadcrumb, UserLink } from '../components/links.tsx';
import { LiveList } from '../components/live-list.tsx';
import { Resource } from '../components/async-content.tsx';
import { PageHeader } from '../components/page.tsx';
import type { Columns } from '../components/table.tsx';
import { buildHref, navigate } from '../router.ts';
import { PermissionLists } from './permissions.tsx';

const TAGS = new Map([
  ['management', 'Uses the console and the API in its own virtual hosts.'],
  ['policymaker', 'Also sets policies there.'],
  ['monitoring', 'Also sees nodes and every connection.'],
  ['administrator', 'Does everything, and manages users.'],
  ['impersonator', 'Publishes under any user id.'],
]);

function UserForm({ user }: { user?: UserInfo }) {
  async function save(values: FormValues): Promise<string> {
    const name = values.getString('name');
    const path = buildApiPath(['users', name]);
    const customTags = user?.tags.filter((tag) => !TAGS.has(tag)) ?? [];
    const password = values.getString('password');
    // A body without the hash would remove the password. Read it now: it may have changed since the form opened.
    const current = user && !password ? await fetchJson<UserInfo>('GET', path) : undefined;
    const body = {
      tags: [...[...TAGS.keys()].filter((tag) => values.isChecked(tag)), ...customTags],
      password: password || undefined,
      password_hash: current?.password_hash,
      hashing_algorithm: current?.hashing_algorithm,
    };
    await (user ? sendRequest('PUT', path, body) : createResource('user', path, body));
    navigate(buildHref(['users', name]));
    return `Saved user “${name}”.`;
  }
  return (
    <FormDialog title={user ? 'Edit user' : 'New user'} submitLabel="Save user" onSubmit={save}>
      <div class="field-row">
        <TextField label="Name" name="name" defaultValue={user?.name} readOnly={Boolean(user)} required />
        <TextField
          label="Password"
          name="password"
          type="password"
          autocomplete="new-password"
          required={!user}
          placeholder={user && 'unchanged'}
        />
      </div>
      <fieldset class="field">
        <legend>Tags</legend>
        {[...TAGS].map(([tag, hint]) => (
          <CheckField key={tag} label={tag} name={tag} hint={hint} initial={user?.tags.includes(tag)} />
        ))}
      </fieldset>
    </FormDialog>
  );
}

const COLUMNS: Columns<UserInfo> = [
  { title: 'Name', sort: 'name', cell: ({ name }) => <UserLink name={name} /> },
  { title: 'Tags', cell: ({ tags }) => <Tags items={tags} /> },
  {
    title: 'Password',
    rank: 'secondary',
    cell: (user) => (user.password_hash ? 'set' : <span class="zero">none</span>),
  },
];

export function UsersPage() {
  return (
    <>
      <PageHeader title="Users" summary="Who may connect, and what each may do.">
        <Button label="New user" icon="plus" kind="primary" onClick={() => openDialog(<UserForm />)} />
      </PageHeader>
      <LiveList
        noun="users"
        segments={['users']}
        columns={COLUMNS}
        rowKey={({ name }) => name}
        empty={
          <EmptyState icon="user" title="No users">
            Choose New user to add one.
          </EmptyState>
        }
      />
    </>
  );
}

export function UserPage({ name }: { name: string }) {
  return (
    <Resource<UserInfo> noun="user" segments={['users', name]}>
      {(user) => (
        <>
          <PageHeader
            title={name}
            breadcrumb={<Breadcrumb title="Users" section="users" />}
            badges={user.tags.length > 0 && <Tags items={user.tags} />}
          >
            <Button label="Edit" icon="edit" onClick={() => openDialog(<UserForm user={user} />)} />
            <DeleteButton
              resourceDescription={`user “${name}”`}
              segments={['users', name]}
              returnTo="users"
              consequence="The user’s permissions go too, and its connections are closed."
            />
          </PageHeader>
          <PermissionLists owner={{ user: name }} />
        </>
      )}
    </Resource>
  );
}
