import type { Clients } from '../../spec/support/clients.ts';
import type { DeliveryTracker } from './delivery-tracker.ts';

/** Names and keys are made from the round's number, so none comes twice. */
export type Iteration = (round: number) => Promise<unknown>;

/** Creates the long-lived resources, and returns the iteration to repeat. */
export type SoakWorkload = (broker: Clients, tracker: DeliveryTracker) => Promise<Iteration>;
