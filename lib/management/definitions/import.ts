import type { Broker } from '../../broker/broker.ts';
import type { UserDefinition } from '../../auth/user-store.ts';
import {
  findLockedOutAdministrators,
  isUsableAdministrator,
  requireRemainingAdministrator,
} from '../../broker/definitions/administrators.ts';
import { MAX_DEFINITIONS_PER_TRANSACTION } from '../../broker/definitions/store.ts';
import { type Change, type Definition, DEFINITION_KINDS, createPutChange } from '../../broker/definitions/types.ts';
import { isDurableQueue } from '../../broker/queue.ts';
import { iterateBatches, yieldIfSliceExpired } from '../../runtime/time-slicing.ts';
import type { ImportReport } from '../api-types.ts';
import { toApiError, createBadRequestError } from '../http/api-error.ts';
import { parseLargeJson } from '../http/large-json.ts';
import { ImportPlan, DiagnosticList } from './import-plan.ts';
import { ENTRY_READERS, type ParseContext } from './entries.ts';
import {
  checkFileStructure,
  type DefinitionsFile,
  ENTRY_VALIDATORS,
  parseLimits,
  LIST_NAMES,
  type ListName,
  VHOST_LIST_NAMES,
} from './format.ts';
import { parseVhost, applyVhostLimits } from './from-json.ts';

type Diagnostics = { errors: DiagnosticList; warnings: DiagnosticList };

/** `queues[3] 'orders'` */
function formatEntryLabel(list: ListName, index: number, entry: unknown): string {
  const { name, user, destination } = Object(entry) as Record<string, unknown>;
  const entryName = name ?? user ?? destination;
  return `${list}[${index}]${typeof entryName === 'string' ? ` '${entryName.slice(0, 255)}'` : ''}`;
}

async function readEntry<List extends ListName>(
  list: List,
  raw: unknown,
  parseContext: ParseContext,
  vhost?: string,
): Promise<void> {
  if (typeof raw !== 'object' || raw === null || Array.isArray(raw)) throw createBadRequestError('must be an object');
  const entry = ENTRY_VALIDATORS[list](vhost === undefined ? raw : { ...raw, vhost });
  if (list !== 'vhosts' && list !== 'users' && 'vhost' in entry) parseContext.draft.requireVhost(entry.vhost);
  const definition = await ENTRY_READERS[list](entry, parseContext);
  if (definition && parseContext.draft.add(definition)) parseContext.warn('replaces an earlier entry of the same name');
}

/** One vhost's file can add deletion protection, limits and a default queue type to the target vhost. */
function addVhostSettings(plan: ImportPlan, name: string, { metadata, limits }: DefinitionsFile): void {
  if (!metadata && !limits) return;
  const current = plan.requireVhost(name);
  const body = {
    protected_from_deletion: metadata?.protected_from_deletion,
    default_queue_type: current.defaultQueueType ?? metadata?.default_queue_type,
  };
  plan.add(applyVhostLimits(parseVhost(name, body, current), parseLimits(limits, 'limits')));
}

/**
 * Returns the users to write, administrators first, so that no batch leaves the broker without one. If the last one
 * would be locked out it throws, except at startup, where that would keep the node from starting.
 */
function selectUsers(plan: ImportPlan, isStartup: boolean, warnings: DiagnosticList): UserDefinition[] {
  const { userStore } = plan.broker;
  const users = plan.listDefinitions('user') as UserDefinition[];
  const changes = users.map((user) => createPutChange(user));
  if (!isStartup) requireRemainingAdministrator(userStore, changes);
  const skippedNames = new Set(findLockedOutAdministrators(userStore, changes));
  for (const name of skippedNames)
    warnings.add(`user '${name}' stays as it is, since no other administrator would remain`);
  const otherUsers = users.filter((user) => !isUsableAdministrator(user) && !skippedNames.has(user.name));
  return [...users.filter(isUsableAdministrator), ...otherUsers];
}

async function createImportPlan(
  broker: Broker,
  file: DefinitionsFile,
  lists: ListName[],
  diagnostics: Diagnostics,
  vhost?: string,
): Promise<ImportPlan> {
  const plan = new ImportPlan(broker);
  if (vhost !== undefined) addVhostSettings(plan, vhost, file);
  const defaultHashing = /^3\.[0-5]\./.test(file.rabbit_version ?? '') ? 'rabbit_password_hashing_md5' : undefined;
  for (const list of lists) {
    // An invalid vhost would be reported again, as missing, for each entry in it.
    if (list === 'users' && diagnostics.errors.count > 0) break;
    await yieldIfSliceExpired(); // A list's first entry compiles its schema.
    let index = 0;
    for await (const batch of iterateBatches(file[list] ?? [], MAX_DEFINITIONS_PER_TRANSACTION)) {
      for (const entry of batch) {
        const addDiagnostic = (diagnosticList: DiagnosticList, text: string) =>
          diagnosticList.add(`${formatEntryLabel(list, index, entry)}: ${text}`);
        const warn = (warning: string) => addDiagnostic(diagnostics.warnings, warning);
        await readEntry(list, entry, { draft: plan, defaultHashing, warn }, vhost).catch((error: unknown) => {
          const apiError = toApiError(error);
          if (!apiError) throw error;
          addDiagnostic(diagnostics.errors, apiError.message);
        });
        index++;
      }
    }
  }
  return plan;
}

/** Clients can change definitions during an import, so existence is checked again. */
function createChange(broker: Broker, definition: Definition): Change | [] {
  if ('user' in definition && !broker.userStore.users.has(definition.user)) return [];
  if (!('vhost' in definition)) return createPutChange(definition);
  const vhost = broker.vhosts.get(definition.vhost);
  if (!vhost) throw createBadRequestError(`vhost '${definition.vhost}' was deleted during the import`);
  if (definition.kind === 'queue')
    return vhost.queues.has(definition.name) ? [] : createPutChange(definition, isDurableQueue(definition));
  if (definition.kind === 'exchange')
    return vhost.exchanges.has(definition.name) ? [] : createPutChange(definition, definition.durable);
  if (definition.kind !== 'binding') return createPutChange(definition);
  const source = vhost.exchanges.get(definition.source);
  const destination = vhost[`${definition.destinationType}s`].get(definition.destination);
  if (!source || !destination || vhost.findBinding(definition)) return [];
  return createPutChange(definition, source.isDurable && destination.isDurable);
}

export async function parseDefinitions(bytes: Uint8Array): Promise<DefinitionsFile> {
  const json = await parseLargeJson(bytes, 'the file');
  await yieldIfSliceExpired();
  return checkFileStructure(json);
}

/** Checks the whole file, and only then merges it into the broker. With `vhost`, all of it goes into that one. */
export async function importDefinitions(
  broker: Broker,
  file: DefinitionsFile,
  { vhost, isStartup = false }: { vhost?: string; isStartup?: boolean },
): Promise<ImportReport> {
  const lists = vhost === undefined ? LIST_NAMES : VHOST_LIST_NAMES;
  const nonEmptyLists = Object.entries(file).flatMap(([list, entries]) =>
    Array.isArray(entries) && entries.length > 0 ? [list as ListName] : [],
  );
  const diagnostics = { errors: new DiagnosticList(), warnings: new DiagnosticList() };
  for (const list of nonEmptyLists.filter((name) => !lists.includes(name))) {
    diagnostics.warnings.add(`${list}: left out, since it is not one of ${lists.join(', ')}`);
  }
  if (
    vhost === undefined &&
    !file.vhosts &&
    VHOST_LIST_NAMES.some((list) => file[list]?.length && !('vhost' in Object(file[list][0])))
  ) {
    throw createBadRequestError(
      "entries name no vhost: add one to each, or import one vhost's export with 'leveret definitions import --vhost NAME'",
    );
  }

  const plan = await createImportPlan(broker, file, lists, diagnostics, vhost);
  if (diagnostics.errors.count > 0)
    throw createBadRequestError(`nothing was imported: ${diagnostics.errors.listMessages().join('; ')}`);
  const users = selectUsers(plan, isStartup, diagnostics.warnings);
  for (const kind of DEFINITION_KINDS) {
    for await (const batch of iterateBatches(
      kind === 'user' ? users : plan.listDefinitions(kind),
      MAX_DEFINITIONS_PER_TRANSACTION,
    )) {
      await broker.define(() => batch.flatMap((definition) => createChange(broker, definition)));
    }
  }
  const counts = lists
    .filter((list) => nonEmptyLists.includes(list))
    .map((list) => [list, file[list]!.length] as const);
  return { imported: Object.fromEntries(counts), warnings: diagnostics.warnings.listMessages() };
}
