/** The log of the dead letters that a queue retains for `dead-letter-strategy: at-least-once`. */
export const RETAINED_LOG_NAME = 'dead-letters';
