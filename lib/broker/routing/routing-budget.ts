import { AmqpError } from '../../message/amqp-error.ts';

/** A step is one binding, trie node or header that a router looks at. A fanout to 100,000 queues takes 100,000. */
export const MAX_ROUTING_STEPS = 2_000_000;

/** Bounds the work of routing one message, which is done within one iteration of the event loop. */
export class RoutingBudget {
  /** Steps since the start, over all messages. Callers that route many messages in a loop yield by it. */
  totalStepCount = 0;
  private limit = 0;

  beginMessage(): void {
    this.limit = this.totalStepCount + MAX_ROUTING_STEPS;
  }

  /** Throws once the current message has taken more than `MAX_ROUTING_STEPS`. */
  consumeSteps(stepCount: number): void {
    if ((this.totalStepCount += stepCount) <= this.limit) return;
    throw new AmqpError(
      'PRECONDITION_FAILED',
      `routing the message exceeds the limit of ${MAX_ROUTING_STEPS} steps; use fewer CC and BCC keys, or bindings with fewer wildcards`,
    );
  }
}

export const routingBudget = new RoutingBudget();
