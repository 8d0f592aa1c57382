import { buildApiPath, fetchJson, identity, sendRequest } from './http.ts';
import type { Identity, LoginBody } from './types.ts';

export async function resumeSession(): Promise<void> {
  identity.value = await fetchJson<Identity>('GET', buildApiPath(['whoami'])).catch(() => null);
}

export async function signIn(credentials: LoginBody): Promise<void> {
  identity.value = await fetchJson<Identity>('POST', buildApiPath(['session']), credentials);
}

export async function signOut(): Promise<void> {
  await sendRequest('DELETE', buildApiPath(['session']));
  identity.value = null;
}

export type Role = 'administrator' | 'monitoring' | 'policymaker';

/** Controls only which actions are displayed. The broker authorizes every request itself. */
export function hasRole(role: Role): boolean {
  return identity.value?.tags.some((tag) => tag === role || tag === 'administrator') ?? false;
}
