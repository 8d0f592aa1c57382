import { setImmediate as nextTurn } from 'node:timers/promises';
import { getBody, getExchangeName, getPropertyBytes, getRoutingKey } from '../../message/message.ts';
import type { Consumer, Delivery, DeliveryOutcome } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import { ByteReader } from '../../message/byte-reader.ts';
import { readFields } from '../../message/field-table.ts';
import { editProperties } from '../../message/properties.ts';
import type { GetBody } from '../api-types.ts';
import type { ReadMessage } from './json.ts';

const OUTCOMES: Record<GetBody['ackmode'], DeliveryOutcome> = {
  ack_requeue_true: 'requeue',
  ack_requeue_false: 'ack',
  reject_requeue_true: 'requeue',
  reject_requeue_false: 'reject',
};

/** At either limit a request returns fewer than `count` messages. */
const MAX_MESSAGES = 10_000;
const MAX_BYTES = 32 * 1024 * 1024;
const MESSAGES_PER_ITERATION = 200;
/** Beyond this a request takes more only while the node has memory for the copies and their encoding. */
const GUARANTEED_BYTES = 1024 * 1024;
const COPIES_OF_MESSAGE = 3;

/** Gets messages as basic.get does, and settles them all at the end, so that none is returned twice. */
export async function getMessages(
  { engine, vhost }: Queue,
  { count, ackmode, truncate }: GetBody,
): Promise<ReadMessage[]> {
  const messages: ReadMessage[] = [];
  const deliveries: Delivery[] = [];
  let bytes = 0;
  let hasHeadroom = true;
  const consumer: Consumer = {
    tag: '',
    noAck: false,
    exclusive: false,
    arguments: {},
    prefetch: 0,
    hasCredit: () => true,
    onCancel: () => {},
    deliver(message, delivery, redelivered, headers) {
      const fullBody = getBody(message);
      const body = Buffer.from(fullBody.subarray(0, truncate));
      const edits = { headers: headers && readFields(new ByteReader(headers.bytes)) };
      const properties = Buffer.from(editProperties(getPropertyBytes(message), edits));
      const envelope = { exchange: getExchangeName(message), routing_key: getRoutingKey(message) };
      const metadata = {
        ...envelope,
        redelivered,
        payload_bytes: fullBody.length,
        message_count: engine.getStats().ready,
      };
      messages.push({ metadata, properties, body });
      deliveries.push(delivery!);
      bytes += body.length + properties.length;
      hasHeadroom =
        bytes < GUARANTEED_BYTES ||
        vhost.broker.memory.claimHeadroom(COPIES_OF_MESSAGE * (body.length + properties.length));
    },
  };
  try {
    while (
      messages.length < Math.min(count, MAX_MESSAGES) &&
      bytes < MAX_BYTES &&
      hasHeadroom &&
      (await engine.get(consumer))
    ) {
      if (messages.length % MESSAGES_PER_ITERATION === 0) await nextTurn();
    }
  } catch (error) {
    for (const delivery of deliveries) delivery.settle('requeue');
    throw error;
  }
  vhost.broker.messageCounters.got += messages.length;
  for (const [index, delivery] of deliveries.entries()) {
    delivery.settle(OUTCOMES[ackmode]);
    if (ackmode === 'reject_requeue_false' && (index + 1) % MESSAGES_PER_ITERATION === 0) await nextTurn();
  }
  return messages;
}
