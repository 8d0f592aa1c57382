import { formatCount } from '../support/pluralize.ts';
import type { QueueLabel } from './format.ts';

export type Corruption = {
  file: string;
  position: number;
  reason: string;
  /** The queue that lost messages, and how many, where that is known. */
  queue?: QueueLabel;
  messages?: number;
  /** The corrupt bytes, to be quarantined. */
  bytes?: Uint8Array;
};

export const describeQueue = ({ vhost, name }: QueueLabel): string => `queue '${name}' in vhost '${vhost}'`;

export function describeCorruption({ file, position, reason, queue, messages }: Corruption): string {
  const location = position > 0 ? `${file} at byte ${position}` : file;
  const loss = messages === undefined ? '' : `; ${formatCount(messages, 'message')} lost`;
  return `${location}: ${reason}${loss}${queue ? ` from ${describeQueue(queue)}` : ''}`;
}

export const REPAIR_ADVICE =
  "restore the data directory from a backup, or run 'leveret repair' to continue without the lost data";
