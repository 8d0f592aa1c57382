import type { Broker } from '../../broker/broker.ts';
import { readOptionFile } from '../../support/files.ts';
import { StartupError } from '../../support/startup-error.ts';
import { toApiError } from '../http/api-error.ts';
import { importDefinitions, parseDefinitions } from './import.ts';

type StartupDefinitions = { hasUsers: boolean; importInto(broker: Broker): Promise<void> };

/** Parses the file of `--definitions`. The broker must know `hasUsers` before it creates its first user. */
export async function readStartupDefinitions(path: string): Promise<StartupDefinitions> {
  function throwStartupError(cause: unknown): never {
    const apiError = toApiError(cause);
    throw apiError ? new StartupError(`--definitions: ${path}: ${apiError.message}`, { cause }) : cause;
  }
  const file = await parseDefinitions(Buffer.from(readOptionFile(path, '--definitions'))).catch(throwStartupError);
  return {
    hasUsers: (file.users?.length ?? 0) > 0,
    async importInto(broker) {
      const { imported, warnings } = await importDefinitions(broker, file, { isStartup: true }).catch(
        throwStartupError,
      );
      for (const warning of warnings) broker.log.warn(`${path}: ${warning}`);
      broker.log.info({ path, imported }, 'loaded definitions');
    },
  };
}
