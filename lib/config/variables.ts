import { readOptionFile } from '../support/files.ts';
import { StartupError } from '../support/startup-error.ts';

export type Environment = Readonly<Record<string, string | undefined>>;

export const FILE_SUFFIX = '_FILE';

/** Returns the value of the variable `name`, or the single line of the file that `name`_FILE names. */
export function readVariable(environment: Environment, name: string): string | undefined {
  const fileVariable = name + FILE_SUFFIX;
  const path = environment[fileVariable];
  if (path === undefined) return environment[name];
  if (environment[name] !== undefined) throw new StartupError(`set either ${name} or ${fileVariable}, not both`);
  const value = readOptionFile(path, fileVariable).replace(/[\r\n]\s*$/, '');
  if (/^[^\r\n\0]+$/.test(value)) return value;
  throw new StartupError(`${fileVariable}: ${path} must contain exactly one non-empty line of UTF-8 text`);
}
