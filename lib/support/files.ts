import { readFileSync } from 'node:fs';
import { getErrorCode } from './errors.ts';
import { StartupError } from './startup-error.ts';

/** Reads a UTF-8 file that the operator named with `option`, without its byte-order mark. */
export function readOptionFile(path: string, option: string, format = 'UTF-8'): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(readFileSync(path));
  } catch (cause) {
    const problem =
      getErrorCode(cause) === 'ERR_ENCODING_INVALID_ENCODED_DATA'
        ? `${path} is not UTF-8 text: save it as ${format}`
        : `cannot read ${path} (${getErrorCode(cause)}): check the path and its permissions`;
    throw new StartupError(`${option}: ${problem}`, { cause });
  }
}
