/** The names and shapes of what a data directory holds; docs/storage-format.md describes them. */

/** Format 2 adds record indexes, journal operation 7 and record annotations; it is a superset of format 1. */
export const FORMAT_VERSION = 2;
export const MIN_FORMAT_VERSION = 1;

export const MESSAGES_DIRECTORY = 'messages';
export const RESERVE_FILE = 'reserve';
export const CATALOG_DIRECTORIES = ['catalog-a', 'catalog-b'];

export const CHECKSUM_KEY = 'seal';
export const STATE_KEY = 'state';
export const LOG_PREFIX = 'log:';
export const EXTENT_PREFIX = 'extent:';
/** Key-value metadata of the store's callers, such as definitions. */
export const METADATA_PREFIX = 'value:';
/** Metadata key prefix: the queue with this id lost records and no observer was notified. Without an id: any queue. */
export const LOSS_PREFIX = 'loss/';

/** `serial` counts the writes; `check` is `serial` plus the checksums of all other items. */
export type CatalogChecksum = { serial: number; check: number };

export type SavedState = {
  format: number;
  /** Random, and the same for the life of the directory. */
  identity: string;
  /** The first journal file that the catalog does not cover; 0 before there is any. */
  journalFrom: number;
  nextId: number;
  /** Whether the last stop was orderly, so that each log's `deliveredBelow` can be trusted. */
  clean: boolean;
};

/** A queue's public name, stored with its messages so that corruption reports and repair need no definition. */
export type QueueLabel = { readonly vhost: string; readonly name: string };

export type LogName = { queue: string; lane: string; label?: QueueLabel };

export type SavedLog = LogName & {
  id: number;
  nextSequence: number;
  deliveredBelow: number;
  bodyBytes: number;
  notes?: [sequence: number, value: number][];
};

/** Where an extent's record index lies, in the same file as its records. */
export type IndexLocation = { position: number; bytes: number; checksum: number };

export type SavedExtent = {
  id: number;
  log: number;
  file: string;
  runs: number[];
  end: number;
  liveBytes: number;
  newestTime: number;
  fingerprint: number;
  checksum?: number;
  index?: IndexLocation;
  shared?: true;
  /** Base64 of a bit per sequence number. */
  live: string;
};

const formatFileId = (id: number): string => String(id).padStart(10, '0');

export const getJournalFileName = (id: number): string => `${formatFileId(id)}.journal`;
export const getExtentFileName = (id: number): string => `${formatFileId(id)}.extents`;
export const getSpareFileName = (name: string): string => `${name}.spare`;
export const getQuarantineFileName = (name: string, position: number): string => `${name}.${position}.damaged`;

export const parseJournalId = (name: string): number | undefined =>
  /^\d+\.journal$/.test(name) ? parseInt(name, 10) : undefined;
export const isMessageFile = (name: string): boolean => /^\d+\.(journal|extents|journal\.spare)$/.test(name);
