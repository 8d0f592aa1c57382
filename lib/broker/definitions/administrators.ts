import type { UserStore, UserDefinition } from '../../auth/user-store.ts';
import { isVerifiable } from '../../auth/passwords.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { Change } from './types.ts';

/** The HTTP API accepts only passwords, so an administrator without one cannot administer. */
export function isUsableAdministrator({ tags, credential }: UserDefinition): boolean {
  return tags.includes('administrator') && credential !== null && isVerifiable(credential);
}

/** Returns the names of all usable administrators if none would remain after `changes`, and otherwise no name. */
export function findLockedOutAdministrators({ users }: UserStore, changes: readonly Change[]): string[] {
  if (!changes.some(({ definition }) => definition.kind === 'user')) return [];
  const changedNames = new Set<string>();
  for (const { action, definition } of changes) {
    if (definition.kind !== 'user') continue;
    if (action === 'put' && isUsableAdministrator(definition)) return [];
    changedNames.add(definition.name);
  }
  const lockedOutNames: string[] = [];
  for (const user of users.values().filter(isUsableAdministrator)) {
    if (!changedNames.has(user.name)) return [];
    lockedOutNames.push(user.name);
  }
  return lockedOutNames;
}

/** Throws PRECONDITION_FAILED if `changes` would delete, demote or remove the password of the last administrator. */
export function requireRemainingAdministrator(accounts: UserStore, changes: readonly Change[]): void {
  const [name] = findLockedOutAdministrators(accounts, changes);
  if (name === undefined) return;
  throw new AmqpError(
    'PRECONDITION_FAILED',
    `user '${name}' is the last administrator, and must keep that tag and a valid password: create another administrator first`,
  );
}
