// Runs in the one sandbox that never fails, so that the clients and the disks use virtual timers too.
export { connect } from 'amqplib';
export { SimulatedStorage } from '../../../storage/support/simulated-storage.ts';
