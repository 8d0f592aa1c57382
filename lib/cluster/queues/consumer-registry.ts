import type { Consumer } from '../../broker/queue-engine.ts';
import { type LeaderHandle, LeaderChangedError } from './leader-handle.ts';

type Registration = {
  /** The consumer object that is subscribed to each leader. */
  delegate: Consumer;
  /** The epoch of the latest accepted subscription. Undefined while the first request is pending. */
  epoch: number | undefined;
};

/** This node's consumers of one queue, which are resubscribed to each new leader. */
export class ConsumerRegistry {
  private readonly registrations = new Map<Consumer, Registration>();

  get isEmpty(): boolean {
    return this.registrations.size === 0;
  }

  add(consumer: Consumer, delegate: Consumer): void {
    this.registrations.set(consumer, { delegate, epoch: undefined });
  }

  remove(consumer: Consumer): void {
    this.registrations.delete(consumer);
  }

  getDelegate(consumer: Consumer): Consumer {
    return this.registrations.get(consumer)?.delegate ?? consumer;
  }

  async subscribeToLeader(consumer: Consumer, leader: LeaderHandle, epoch: number): Promise<void> {
    const registration = this.registrations.get(consumer);
    if (!registration) return;
    await leader.consume(registration.delegate);
    if (leader.hasEnded) throw new LeaderChangedError();
    registration.epoch = epoch;
  }

  resubscribeAll(leader: LeaderHandle, epoch: number): void {
    for (const [consumer, { epoch: lastEpoch }] of this.registrations) {
      if (lastEpoch === undefined) continue;
      const cancelsOnFailover = consumer.arguments['x-cancel-on-ha-failover']?.value === true;
      if (cancelsOnFailover && lastEpoch !== epoch) consumer.onCancel();
      else void this.resubscribe(consumer, leader, epoch);
    }
  }

  cancelAll(): void {
    for (const consumer of this.registrations.keys()) consumer.onCancel();
  }

  private async resubscribe(consumer: Consumer, leader: LeaderHandle, epoch: number): Promise<void> {
    try {
      await this.subscribeToLeader(consumer, leader, epoch);
      leader.wake(this.getDelegate(consumer));
    } catch (error) {
      if (!(error instanceof LeaderChangedError)) consumer.onCancel();
    }
  }
}
