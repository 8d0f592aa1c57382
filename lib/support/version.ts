import { createRequire } from 'node:module';

const manifest: { version: string } = createRequire(import.meta.url)('leveret/package.json');

export const LEVERET_VERSION = manifest.version;

/** Clients branch on the version, so the broker reports the RabbitMQ release whose behaviour it matches. */
export const RABBITMQ_VERSION = '4.2.0';
