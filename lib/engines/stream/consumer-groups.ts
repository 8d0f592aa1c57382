import { AmqpError } from '../../message/amqp-error.ts';
import type { QueueStore } from '../../storage/log/queue-store.ts';
import { createInvalidArgumentError, nonEmptyString, type Validator } from '../../broker/arguments.ts';
import type { StreamState } from './cursor.ts';
import { ConsumerGroup } from './consumer-group.ts';

const LOG_NAME_PREFIX = 'group:';
const MAX_GROUP_COUNT = 10_000;

/** The HTTP API addresses a group by its name, as it does a queue. */
export const groupName: Validator<string> = {
  expected: `${nonEmptyString.expected} in UTF-8`,
  accepts: (value): value is string => nonEmptyString.accepts(value) && value.isWellFormed(),
};

/** The consumer groups of a stream, each with its own log. */
export class ConsumerGroups {
  readonly byName = new Map<string, ConsumerGroup>();
  private readonly store: QueueStore;
  private readonly stream: StreamState;
  private readonly resourceDescription: string;

  constructor(store: QueueStore, stream: StreamState, resourceDescription: string) {
    this.store = store;
    this.stream = stream;
    this.resourceDescription = resourceDescription;
    for (const [name, log] of store.logs) {
      if (name.startsWith(LOG_NAME_PREFIX) && ConsumerGroup.hasCommittedOffset(log))
        this.open(name.slice(LOG_NAME_PREFIX.length));
    }
  }

  create(name: string, offset: number): ConsumerGroup {
    if (this.byName.size >= MAX_GROUP_COUNT) {
      throw createInvalidArgumentError(
        'x-group',
        this.resourceDescription,
        `cannot create group '${name}': the limit of ${MAX_GROUP_COUNT} groups per stream is reached; delete unused groups`,
      );
    }
    const group = this.open(name);
    group.seek(offset);
    return group;
  }

  /** Returns whether there was such a group. */
  delete(name: string): boolean {
    const group = this.byName.get(name);
    if (!group) return false;
    if (group.members.size > 0) {
      throw new AmqpError('PRECONDITION_FAILED', `group '${name}' of ${this.resourceDescription} has consumers`);
    }
    group.stop();
    this.byName.delete(name);
    this.store.dropLog(LOG_NAME_PREFIX + name);
    return true;
  }

  private open(name: string): ConsumerGroup {
    const group = new ConsumerGroup(name, this.stream, this.store.getOrCreateLog(LOG_NAME_PREFIX + name));
    this.byName.set(name, group);
    return group;
  }
}
