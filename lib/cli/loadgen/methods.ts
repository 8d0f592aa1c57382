// The methods that the load generator sends, with the fields that never vary filled in.
import type { FieldTable } from '../../message/field-table.ts';
import type { Method } from '../../protocols/amqp091/methods.ts';

const COMMON = { ticket: 0, noWait: false };
const DECLARE = { ...COMMON, passive: false, autoDelete: false };

export const OPEN_CHANNEL: Method = { name: 'channel.open', outOfBand: '' };

export function close(name: 'connection.close' | 'channel.close'): Method {
  return { name, replyCode: 200, replyText: 'done', classId: 0, methodId: 0 };
}

export function declareExchange(exchange: string, type: string): Method {
  return { name: 'exchange.declare', ...DECLARE, exchange, type, durable: true, internal: false, arguments: {} };
}

export function deleteExchange(exchange: string): Method {
  return { name: 'exchange.delete', ...COMMON, exchange, ifUnused: false };
}

/** A queue is durable unless it is exclusive. */
export function declareQueue(queue: string, args: FieldTable = {}, exclusive = false): Method {
  return { name: 'queue.declare', ...DECLARE, queue, durable: !exclusive, exclusive, arguments: args };
}

export function bindQueue(queue: string, exchange: string, routingKey: string, headers: FieldTable = {}): Method {
  return { name: 'queue.bind', ...COMMON, queue, exchange, routingKey, arguments: headers };
}

export function deleteQueue(queue: string): Method {
  return { name: 'queue.delete', ...COMMON, queue, ifUnused: false, ifEmpty: false };
}

export function publish(exchange: string, routingKey: string): Method {
  return { name: 'basic.publish', ticket: 0, exchange, routingKey, mandatory: false, immediate: false };
}

export function consume(queue: string, noAck: boolean, args: FieldTable = {}): Method {
  const flags = { noLocal: false, noAck, exclusive: false };
  return { name: 'basic.consume', ...COMMON, queue, consumerTag: '', ...flags, arguments: args };
}
