import { ByteReader } from './byte-reader.ts';
import { encodeFields, readFields } from './field-table.ts';
import { createStringField, getStringValue } from './field-values.ts';
import { RECORD_HEADER_BYTES, type RecordRef } from '../storage/record.ts';

// Annotations are metadata that the broker stores and forwards with a message and never sends to a client. They lie
// between the properties and the body: the BCC keys as a field table (optional), a transfer id (optional), flags (u8)
// and the length of all annotations (u32). A client cannot forge them, because the death count that holds
// `ANNOTATED_FLAG` is 0 in every publish.

/** The bit of a message's 16-bit death count that marks a message with annotations. */
export const ANNOTATED_FLAG = 0x8000;

/** `publish` is the release of a publisher's delayed or prepared message. The order is part of the stored format. */
const TRANSFER_KINDS = [undefined, 'publish', 'dead-letter', 'move'] as const;
export type TransferKind = NonNullable<(typeof TRANSFER_KINDS)[number]>;

/** Identifies one transfer across leader changes of its source and of its destinations. */
export type TransferId = {
  /** A random integer below 2^52 and one below 2^20. Together they identify the sender's session. */
  sessionKey: number;
  sessionTag: number;
  /** Below 2^32, and unique in the session. */
  index: number;
  /** The sender never sends a lower index of this session again. */
  minPendingIndex: number;
};

/** Describes a message that the broker itself publishes. */
export type Transfer = {
  kind: TransferKind;
  /** Absent if the transfer is atomic. */
  id?: TransferId;
  /** Whether a consumer may have received an earlier attempt that a failover then undid. */
  isRetry?: boolean;
};

export type Annotations = { bccKeys?: readonly string[]; transfer?: Transfer };

const KIND_MASK = 0b11;
const ID_FLAG = 0b100;
const RETRY_FLAG = 0b1000;
const ID_BYTES = 20;
const FOOTER_BYTES = 5;
const NO_ANNOTATIONS: Annotations = {};

const getHeadEnd = ({ offset, length, bodyBytes }: RecordRef): number => offset + length - bodyBytes;

export const hasAnnotations = ({ slab, offset }: RecordRef): boolean =>
  (slab.view.getUint16(offset + RECORD_HEADER_BYTES) & ANNOTATED_FLAG) !== 0;

export const getAnnotationBytes = (message: RecordRef): number =>
  hasAnnotations(message) ? message.slab.view.getUint32(getHeadEnd(message) - 4) : 0;

const getFlags = (message: RecordRef): number =>
  hasAnnotations(message) ? message.slab.view.getUint8(getHeadEnd(message) - FOOTER_BYTES) : 0;

/** Returns undefined for a client's publish. */
export const getTransferKind = (message: RecordRef): TransferKind | undefined =>
  TRANSFER_KINDS[getFlags(message) & KIND_MASK];

/** Whether even the first delivery of `message` must be marked redelivered. */
export const isTransferRetry = (message: RecordRef): boolean => (getFlags(message) & RETRY_FLAG) !== 0;

export function getTransferId(message: RecordRef): TransferId | undefined {
  if (!(getFlags(message) & ID_FLAG)) return undefined;
  const { view } = message.slab;
  const start = getHeadEnd(message) - FOOTER_BYTES - ID_BYTES;
  return {
    sessionKey: view.getFloat64(start),
    sessionTag: view.getUint32(start + 8),
    index: view.getUint32(start + 12),
    minPendingIndex: view.getUint32(start + 16),
  };
}

export function getBccKeys(message: RecordRef): string[] | undefined {
  const headEnd = getHeadEnd(message);
  const start = headEnd - getAnnotationBytes(message);
  const end = headEnd - FOOTER_BYTES - (getFlags(message) & ID_FLAG ? ID_BYTES : 0);
  if (start >= end) return undefined;
  const { BCC: keys } = readFields(new ByteReader(message.slab.bytes.subarray(start, end)));
  return keys.type === 'A' ? keys.value.map((key) => getStringValue(key)!) : undefined;
}

export function readAnnotations(message: RecordRef): Annotations {
  if (!hasAnnotations(message)) return NO_ANNOTATIONS;
  const kind = getTransferKind(message);
  return {
    bccKeys: getBccKeys(message),
    transfer: kind && { kind, id: getTransferId(message), isRetry: isTransferRetry(message) },
  };
}

/** Returns undefined if there is nothing to store. The result must not be modified. */
export function encodeAnnotations(annotations: Annotations): Buffer | undefined {
  const { bccKeys, transfer } = annotations;
  if (bccKeys?.length || transfer?.id || transfer?.isRetry) return writeAnnotations(annotations);
  return transfer && KIND_ONLY_ANNOTATIONS[transfer.kind];
}

/** Those of most transfers on a single node, encoded once. */
const KIND_ONLY_ANNOTATIONS: Record<TransferKind, Buffer> = {
  publish: writeAnnotations({ transfer: { kind: 'publish' } }),
  'dead-letter': writeAnnotations({ transfer: { kind: 'dead-letter' } }),
  move: writeAnnotations({ transfer: { kind: 'move' } }),
};

function writeAnnotations({ bccKeys, transfer }: Annotations): Buffer {
  const keyTable = bccKeys?.length
    ? encodeFields({ BCC: { type: 'A', value: bccKeys.map(createStringField) } })
    : undefined;
  const id = transfer?.id;
  const bytes = Buffer.allocUnsafe((keyTable?.length ?? 0) + (id ? ID_BYTES : 0) + FOOTER_BYTES);
  let offset = keyTable?.copy(bytes) ?? 0;
  if (id) {
    offset = bytes.writeDoubleBE(id.sessionKey, offset);
    offset = bytes.writeUInt32BE(id.sessionTag, offset);
    offset = bytes.writeUInt32BE(id.index, offset);
    offset = bytes.writeUInt32BE(id.minPendingIndex, offset);
  }
  bytes[offset] = TRANSFER_KINDS.indexOf(transfer?.kind) | (id ? ID_FLAG : 0) | (transfer?.isRetry ? RETRY_FLAG : 0);
  bytes.writeUInt32BE(bytes.length, offset + 1);
  return bytes;
}
