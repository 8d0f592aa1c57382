export const DELAYED_TYPE = 'x-delayed-message';
/** The exchange that settles prepared messages, and the internal queue that holds them. */
export const PREPARED_EXCHANGE = 'amq.prepared';

/** The name of the internal queue that stores the deferred messages of `exchange`, if it has one. */
export const getDeferredQueueName = (exchange: string): string =>
  exchange === PREPARED_EXCHANGE ? exchange : `amq.delayed.${exchange}`;
