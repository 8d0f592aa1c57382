import { randomUUID } from 'node:crypto';
import { availableParallelism, tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { type BrokerOptions, type Config, KEYS, getSetting } from './settings.ts';
import { validateOptions } from './validate.ts';

export type { BrokerOptions, Config };

const DEFAULTS = Object.fromEntries(KEYS.map((key) => [key, getSetting(key).default])) as Config;

/**
 * Checks the options and fills in the defaults, or throws a StartupError. The returned `dataDir` is
 * absolute; with `temporary` it names a directory that does not exist yet.
 */
export function resolveConfig(options: BrokerOptions): Config {
  const config = { ...DEFAULTS, ...validateOptions(options, (key) => key) };
  const dataDir = config.temporary ? join(tmpdir(), `leveret-${randomUUID()}`) : config.dataDir;
  // Polling would keep the core from a client, or from another node on this machine, whose response is awaited.
  const mayPoll = availableParallelism() > 1 && !config.etcd;
  const pollMicroseconds = options.pollMicroseconds ?? (mayPoll ? config.pollMicroseconds : 0);
  const isDefaultUserExplicit = options.defaultUser !== undefined;
  return { ...config, dataDir: resolve(dataDir), pollMicroseconds, isDefaultUserExplicit };
}
