import type { FieldTable } from '../../message/field-table.ts';
import { integer, readArgument } from '../arguments.ts';
import type { Queue } from '../queue.ts';

/** The acknowledgement timeout of a consumer with `args`, in milliseconds. 0 disables it. */
export const getAckTimeoutMs = (args: FieldTable, queue: Queue, brokerDefault: number): number =>
  readArgument(args, 'x-consumer-timeout', integer(0), queue.resourceDescription) ??
  queue.settings['consumer-timeout'] ??
  brokerDefault;
