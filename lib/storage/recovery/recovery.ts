import { randomUUID } from 'node:crypto';
import { StartupError } from '../../support/startup-error.ts';
import type { Catalog } from '../catalog/catalog.ts';
import type { Checkpointer } from '../checkpoint/checkpointer.ts';
import type { CorruptionReporter } from './corruption-reporter.ts';
import { type Corruption, describeCorruption, describeQueue, REPAIR_ADVICE } from '../corruption.ts';
import type { Disk } from '../io/disk.ts';
import { type DataFile, Extent } from '../extents/extent.ts';
import {
  EXTENT_PREFIX,
  FORMAT_VERSION,
  isMessageFile,
  getJournalFileName,
  parseJournalId,
  LOG_PREFIX,
  type LogName,
  MIN_FORMAT_VERSION,
  type SavedExtent,
  type SavedLog,
  type SavedState,
  STATE_KEY,
} from '../format.ts';
import { JournalReplay } from './journal-replay.ts';
import type { Log, LogServices } from '../log/log.ts';
import type { QueueStore } from '../log/queue-store.ts';

/** The state of the last checkpoint; a new directory gets its identity here. */
export async function loadState(disk: Disk, catalog: Catalog): Promise<SavedState> {
  let state: SavedState | undefined;
  await catalog.read(STATE_KEY, (_key, value) => (state = value as SavedState));
  if (state && !(state.format >= MIN_FORMAT_VERSION && state.format <= FORMAT_VERSION)) {
    throw new StartupError(
      `the data directory has format ${state.format}, and this Leveret reads formats ${MIN_FORMAT_VERSION} to ${FORMAT_VERSION}; upgrade Leveret or choose another --data-dir`,
    );
  }
  if (state) return state;
  if ((await disk.listFiles()).some(isMessageFile)) {
    throw new StartupError(
      `${disk.path} holds messages, but the catalogs beside it are missing; restore the data directory from a backup`,
    );
  }
  state = { format: FORMAT_VERSION, identity: randomUUID(), journalFrom: 0, nextId: 1, clean: true };
  await catalog.write([[STATE_KEY, state]]);
  return state;
}

const MAX_LISTED_QUEUES = 3;

function createMissingFileReport({ name, extents }: DataFile): Corruption {
  const queues = [...new Set(Array.from(extents, ({ log }) => log.queue))].flatMap(({ label }) => label ?? []);
  const descriptions = queues.slice(0, MAX_LISTED_QUEUES).map(describeQueue);
  if (queues.length > descriptions.length) descriptions.push(`${queues.length - descriptions.length} more`);
  return { file: name, position: 0, reason: `the file is missing, and holds messages of ${descriptions.join(', ')}` };
}

export type RecoveryDependencies = LogServices & {
  disk: Disk;
  catalog: Catalog;
  checkpointer: Checkpointer;
  getOrCreateQueue(id: string): QueueStore;
  corruptionReporter: CorruptionReporter;
  onTornWrite(file: string, position: number): void;
  /** Continue past corruption whose affected records are unknown. */
  repair: boolean;
};

/** Rebuilds the logs from the catalog and the journal's tail, and leaves a new journal file open. */
export async function recoverLogs(state: SavedState, dependencies: RecoveryDependencies): Promise<void> {
  const { disk, catalog, checkpointer, journal, dirtySet } = dependencies;
  const logs = new Map<number, Log>();
  dirtySet.nextId = state.nextId;

  function dropLog(log: Log): void {
    log.queue.logs.delete(log.name);
    logs.delete(log.id);
    log.drop(false);
  }

  function openLog(id: number, name: LogName): Log {
    const queue = dependencies.getOrCreateQueue(name.queue);
    queue.label = name.label;
    const predecessor = queue.logs.get(name.lane);
    if (predecessor) dropLog(predecessor);
    const log = queue.addLog(name.lane, id);
    log.isStored = true;
    logs.set(id, log);
    dirtySet.nextId = Math.max(dirtySet.nextId, id + 1);
    return log;
  }

  const createStartupError = (corruption: Corruption): Error =>
    new StartupError(`${disk.path}/${describeCorruption(corruption)}; ${REPAIR_ADVICE}`);
  let journalHasGap = false;

  function onUnreadableBatch(corruption: Corruption): void {
    if (!dependencies.repair) throw createStartupError(corruption);
    journalHasGap = true;
    dependencies.corruptionReporter.reportCorruption(corruption);
  }
  const onMissingFile = (file: string): void => onUnreadableBatch({ file, position: 0, reason: 'the file is missing' });

  await catalog.read(LOG_PREFIX, (_key, value) => {
    const saved = value as SavedLog;
    const log = openLog(saved.id, saved);
    log.nextSequence = saved.nextSequence;
    log.deliveredWatermark = saved.deliveredBelow;
    log.bodyBytes = log.durableBodyBytes = saved.bodyBytes;
    log.attributes = saved.notes && new Map(saved.notes);
  });
  await catalog.read(EXTENT_PREFIX, (_key, value) => {
    const saved = value as SavedExtent;
    const log = logs.get(saved.log)!;
    const extent = Extent.deserialize(saved, log, checkpointer.getOrCreateFile(saved.file));
    log.extents.push(extent);
    log.count += extent.liveCount;
  });
  for (const log of logs.values()) {
    log.extents = log.extents.toSorted((a, b) => a.first - b.first);
    for (const sequence of log.attributes?.keys() ?? [])
      if (sequence >= 0 && !log.has(sequence)) log.attributes!.delete(sequence);
  }

  const names = new Set((await disk.listFiles()).filter(isMessageFile));
  const tailIds = [...names]
    .flatMap((name) => parseJournalId(name) ?? [])
    .filter((id) => id >= state.journalFrom)
    .sort((a, b) => a - b);
  const lastId = tailIds.at(-1) ?? state.journalFrom;
  for (let id = Math.max(1, state.journalFrom); id <= lastId; id++) {
    if (!tailIds.includes(id)) onMissingFile(getJournalFileName(id));
  }
  // A repair reads every extent, and so finds these again, queue by queue.
  for (const file of checkpointer.files.values())
    if (!names.has(file.name) && !dependencies.repair) throw createStartupError(createMissingFileReport(file));

  const replay = new JournalReplay(state.identity, {
    logs,
    openLog,
    dropLog,
    onUnreadableBatch,
    onMissingFile,
    onTornWrite: (file, position) => dependencies.onTornWrite(file, position),
    onCorruption: (corruption, log) => dependencies.corruptionReporter.reportCorruption(corruption, log),
    onOrphanRecords: (corruption) => journalHasGap && dependencies.corruptionReporter.reportCorruption(corruption),
  });
  const slabs = await replay.run(disk, tailIds);
  await dependencies.corruptionReporter.pendingWrites;
  if (!state.clean) for (const log of logs.values()) log.deliveredWatermark = log.nextSequence;

  const replayed = new Map(
    tailIds.map((id, index) => [slabs[index], checkpointer.getOrCreateFile(getJournalFileName(id))]),
  );
  await Promise.all(
    [...names].map(async (name) => {
      const file = checkpointer.files.get(name);
      if (file) file.bytes = await disk.getFileSize(name);
      else await disk.remove(name);
    }),
  );
  // A killed process may have left its last file's name unflushed, and the next file must not outlast that one.
  await disk.syncDirectory();
  await journal.start(lastId + 1);
  await checkpointer.checkpointReplayed(replayed);
}
