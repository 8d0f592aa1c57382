import type { Credential } from '../../auth/passwords.ts';
import type { Store } from '../../storage/store.ts';
import type { Broker } from '../broker.ts';
import { isUsableAdministrator } from './administrators.ts';
import { createPutChange } from './types.ts';

// A cluster's users are in etcd, which an offline command cannot change. So the command stores a request in the data
// directory, and the node applies it at its next start.

const RESET_PREFIX = 'administrator-reset/';

type ResetRequest = { name: string; credential: Credential };

export function requestAdministratorReset(store: Store, request: ResetRequest): Promise<void> {
  return store.writeMetadata([[RESET_PREFIX + request.name, request]]);
}

/** Call once at startup. Creates each requested user if it is missing, and sets its password and administrator tag. */
export async function applyAdministratorResets(broker: Broker): Promise<void> {
  const { userStore, log, store } = broker;
  const requests: ResetRequest[] = [];
  await store.readMetadata(RESET_PREFIX, (_key, request) => requests.push(request as ResetRequest));
  for (const { name, credential } of requests) {
    await broker.define(() => {
      const current = userStore.users.get(name);
      const tags = [...new Set(current?.tags).add('administrator')];
      return [createPutChange({ ...current, kind: 'user', name, credential, tags })];
    });
    await store.writeMetadata([[RESET_PREFIX + name, undefined]]);
    log.warn({ user: name }, 'reset an administrator');
  }
  if (userStore.users.values().some(isUsableAdministrator)) return;
  log.warn("no administrator can log in: stop the broker and run 'leveret users reset-administrator NAME'");
}
