import {
  createBinding,
  declareExchange,
  deleteExchange,
  deleteBinding,
} from '../../broker/definitions/exchange-changes.ts';
import type { BindingRequest } from '../../broker/definitions/exchange-changes.ts';
import { stripLineBreaks, rejectDefaultExchange } from '../../broker/definitions/names.ts';
import { declareQueue, deleteQueue } from '../../broker/definitions/queue-changes.ts';
import { isReplyAddress, REPLY_QUEUE } from '../../broker/direct-replies.ts';
import { AmqpError } from '../../message/amqp-error.ts';
import type { Method } from './methods.ts';
import type { Channel } from './channel.ts';
import { ConfirmSequencer } from './confirm-sequencer.ts';
import { runInSlices, type SlicedJob } from '../../runtime/sliced-job.ts';
import { Transaction } from './transaction.ts';

/** The reply to a method, unless already sent. The channel buffers later frames until a promise resolves. */
export type MethodReply = Method | void | Promise<Method | void>;

const replyAfter = (work: Promise<unknown>, reply: Method): Promise<Method> => work.then(() => reply);

/** An empty `queue` resolves to the queue that the channel declared last. */
function resolveQueueName(channel: Channel, { queue }: { queue: string }): string {
  const name = stripLineBreaks(queue) || channel.lastDeclaredQueue;
  if (name === undefined) throw new AmqpError('NOT_FOUND', 'no previously declared queue');
  return name;
}

function createQueueBindingRequest(channel: Channel, method: Method<'queue.bind' | 'queue.unbind'>): BindingRequest {
  const destination = resolveQueueName(channel, method);
  const routingKey = method.queue === '' && method.routingKey === '' ? destination : method.routingKey;
  return { source: method.exchange, destinationType: 'queue', destination, routingKey, arguments: method.arguments };
}

async function handleQueueDeclare(channel: Channel, method: Method<'queue.declare'>): Promise<Method> {
  const { session } = channel;
  const createDeclareOk = (queue: string, messageCount: number, consumerCount: number): Method => ({
    name: 'queue.declare-ok',
    queue,
    messageCount,
    consumerCount,
  });
  const { queue: requestedName } = method;
  if (requestedName === REPLY_QUEUE) return createDeclareOk(requestedName, 0, 1);
  if (isReplyAddress(requestedName)) {
    if (await session.broker.replies.exists(session.vhost.name, requestedName))
      return createDeclareOk(requestedName, 0, 1);
    throw new AmqpError('NOT_FOUND', `no ${session.vhost.describeResource('queue', requestedName)}`);
  }
  const { name, created } = method.passive
    ? { name: resolveQueueName(channel, method), created: false }
    : await declareQueue(session, { ...method, name: requestedName });
  channel.lastDeclaredQueue = name;
  if (created) return createDeclareOk(name, 0, 0);
  try {
    const { ready, consumers } = await session.getQueue(name).engine.runOperation('inspect', { use: true });
    return createDeclareOk(name, ready, consumers);
  } catch (error) {
    // In a cluster the queue can be deleted concurrently, for example when its node has failed.
    if (method.passive || session.vhost.queues.has(name)) throw error;
    return handleQueueDeclare(channel, method);
  }
}

function handleExchangeDeclare({ session }: Channel, method: Method<'exchange.declare'>): MethodReply {
  const reply: Method = { name: 'exchange.declare-ok' };
  if (!method.passive) return replyAfter(declareExchange(session, { ...method, name: method.exchange }), reply);
  const name = stripLineBreaks(method.exchange);
  rejectDefaultExchange(name);
  session.vhost.requireExchange(name);
  return reply;
}

function requireTransaction({ transaction }: Channel): Transaction {
  if (!transaction) throw new AmqpError('PRECONDITION_FAILED', 'channel is not transactional');
  return transaction;
}

/** For basic.recover, which is not transactional and leaves out what the open transaction has acknowledged. */
function* requeueDeliveries({ unacked, transaction }: Channel): SlicedJob {
  yield* unacked.visitRange(1, unacked.lastTag, (tag) => {
    if (!transaction?.hasAcknowledged(tag)) unacked.settle(unacked.remove(tag)!, 'requeue', undefined);
  });
}

/** Executes any method of an open channel except basic.publish and basic.ack, which take a faster path. */
export function handleChannelMethod(channel: Channel, method: Method): MethodReply {
  const { session, channelPublisher, channelConsumers, unacked } = channel;
  switch (method.name) {
    case 'channel.open':
      throw new AmqpError('CHANNEL_ERROR', "second 'channel.open' seen");
    case 'channel.close':
      return channel.handleChannelClose();
    case 'channel.flow':
      if (!method.active) throw new AmqpError('NOT_IMPLEMENTED', 'active=false');
      return { name: 'channel.flow-ok', active: true };
    case 'access.request':
      return { name: 'access.request-ok', ticket: 1 };

    case 'exchange.declare':
      return handleExchangeDeclare(channel, method);
    case 'exchange.delete':
      return replyAfter(deleteExchange(session, method.exchange, method.ifUnused), { name: 'exchange.delete-ok' });
    case 'exchange.bind':
      return replyAfter(createBinding(session, { ...method, destinationType: 'exchange' }), {
        name: 'exchange.bind-ok',
      });
    case 'exchange.unbind':
      return replyAfter(deleteBinding(session, { ...method, destinationType: 'exchange' }), {
        name: 'exchange.unbind-ok',
      });

    case 'queue.declare':
      return handleQueueDeclare(channel, method);
    case 'queue.bind':
      return replyAfter(createBinding(session, createQueueBindingRequest(channel, method)), { name: 'queue.bind-ok' });
    case 'queue.unbind':
      return replyAfter(deleteBinding(session, createQueueBindingRequest(channel, method)), {
        name: 'queue.unbind-ok',
      });
    case 'queue.purge':
      return session
        .getQueue(resolveQueueName(channel, method), 'read')
        .engine.runOperation('purge', null)
        .then((messageCount) => ({ name: 'queue.purge-ok', messageCount }));
    case 'queue.delete':
      return deleteQueue(session, resolveQueueName(channel, method), method).then((messageCount) => ({
        name: 'queue.delete-ok',
        messageCount,
      }));

    case 'basic.qos':
      return channelConsumers.setPrefetch(method);
    case 'basic.consume':
      return channelConsumers.consume(method, resolveQueueName(channel, method));
    case 'basic.cancel':
      return replyAfter(channelConsumers.cancel(method.consumerTag), {
        name: 'basic.cancel-ok',
        consumerTag: method.consumerTag,
      });
    case 'basic.cancel-ok':
      return;
    case 'basic.get':
      return channelConsumers.get(resolveQueueName(channel, method), method.noAck);
    case 'basic.nack':
    case 'basic.reject': {
      const multiple = method.name === 'basic.nack' && method.multiple;
      const requeueOutcome = method.name === 'basic.nack' ? 'requeue' : 'fail';
      return channel.acknowledge(method.deliveryTag, multiple, method.requeue ? requeueOutcome : 'reject');
    }
    case 'basic.recover':
    case 'basic.recover-async': {
      if (!method.requeue) throw new AmqpError('NOT_IMPLEMENTED', 'requeue=false');
      const reply: Method | undefined = method.name === 'basic.recover' ? { name: 'basic.recover-ok' } : undefined;
      return runInSlices(requeueDeliveries(channel))?.then(() => reply) ?? reply;
    }

    case 'confirm.select':
      if (channel.transaction) throw new AmqpError('PRECONDITION_FAILED', 'cannot switch from tx to confirm mode');
      channelPublisher.confirms ??= new ConfirmSequencer(channel.writer, [
        channel.messageCounters,
        session.broker.messageCounters,
      ]);
      return { name: 'confirm.select-ok' };
    case 'tx.select':
      if (channelPublisher.confirms)
        throw new AmqpError('PRECONDITION_FAILED', 'cannot switch from confirm to tx mode');
      channel.transaction ??= new Transaction(
        session.vhost,
        channelPublisher,
        unacked,
        channel.connection.admission.account,
      );
      return { name: 'tx.select-ok' };
    case 'tx.commit':
      return replyAfter(requireTransaction(channel).commit(), { name: 'tx.commit-ok' });
    case 'tx.rollback':
      requireTransaction(channel).rollback();
      return { name: 'tx.rollback-ok' };

    default:
      throw new AmqpError('COMMAND_INVALID', `unexpected method '${method.name}' on channel ${channel.number}`);
  }
}
