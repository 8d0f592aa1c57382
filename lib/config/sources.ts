import { dirname, resolve } from 'node:path';
import { readOptionFile } from '../support/files.ts';
import { StartupError } from '../support/startup-error.ts';
import { type BrokerOptions, toKebabCase, type Key, KEYS, getSetting, getVariableName } from './settings.ts';
import { describeUnknownSetting, findClosestName, validateOptions } from './validate.ts';
import { type Environment, FILE_SUFFIX, readVariable } from './variables.ts';

export type Flags = Partial<Record<Key, string | boolean>> & { config?: string };
/** An unparsed value, and the name by which error messages refer to it. */
type Entry = { key: Key; value: unknown; name: string };

const CONFIG_VARIABLE = getVariableName('config');
/** Not typos of LEVERET_HOST: Kubernetes sets the first, and the other commands read the second. */
const IGNORED_VARIABLES = ['LEVERET_PORT', 'LEVERET_VHOST'];

async function parseToml(file: string): Promise<Record<string, unknown>> {
  const { parse, TomlError } = await import('smol-toml');
  try {
    return parse(readOptionFile(file, '--config'));
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    // The rest of the message quotes the file, which may hold a secret.
    const [reason] = error.message.split('\n');
    throw new StartupError(`${file}, line ${error.line}, column ${error.column}: ${reason}`);
  }
}

/** `data-dir`, `data_dir` and `dataDir` are one key. */
function findKey(name: string): Key | undefined {
  const letters = name.replace(/[-_]/g, '').toLowerCase();
  return KEYS.find((key) => key.toLowerCase() === letters);
}

async function readFileEntries(file: string): Promise<Entry[]> {
  const entries: Entry[] = [];
  for (const [name, rawValue] of Object.entries(await parseToml(file))) {
    const key = findKey(name);
    if (!key) throw new StartupError(`${file}: ${describeUnknownSetting(name, KEYS.map(toKebabCase))}`);
    if (entries.some((entry) => entry.key === key)) {
      throw new StartupError(`${file}: ${toKebabCase(key)} is set twice: remove one`);
    }
    const isPath = getSetting(key).isPath && typeof rawValue === 'string' && rawValue !== '';
    const value = isPath ? resolve(dirname(file), rawValue) : rawValue;
    entries.push({ key, value, name: `${name} in ${file}` });
  }
  return entries;
}

function checkVariableNames(environment: Environment): void {
  const pathNames = [CONFIG_VARIABLE, ...KEYS.filter((key) => getSetting(key).isPath).map(getVariableName)];
  const valueNames = KEYS.filter((key) => !getSetting(key).isPath).map(getVariableName);
  const knownNames = [...pathNames, ...valueNames, ...valueNames.map((name) => name + FILE_SUFFIX)];
  for (const name of Object.keys(environment)) {
    const pathName = pathNames.find((item) => item + FILE_SUFFIX === name);
    if (pathName) throw new StartupError(`${name} is not a setting: ${pathName} takes the path`);
    // Kubernetes and the operator's commands use the prefix too, so only a probable typo is an error.
    const isUnknown = name.startsWith('LEVERET_') && !knownNames.includes(name);
    if (isUnknown && !IGNORED_VARIABLES.includes(name) && findClosestName(name, knownNames)) {
      throw new StartupError(describeUnknownSetting(name, knownNames));
    }
  }
}

function readEnvironmentEntries(environment: Environment): Entry[] {
  checkVariableNames(environment);
  return KEYS.map((key) => {
    const name = getVariableName(key);
    const isFromFile = environment[name + FILE_SUFFIX] !== undefined;
    return { key, value: readVariable(environment, name), name: isFromFile ? name + FILE_SUFFIX : name };
  });
}

function readFlagEntries(flags: Flags): Entry[] {
  return KEYS.map((key) => ({ key, value: flags[key], name: `--${toKebabCase(key)}` }));
}

/** Merges and checks the three sources. A flag overrides a variable, which overrides the file. */
export async function loadOptions(flags: Flags, environment: Environment): Promise<BrokerOptions> {
  const file = flags.config ?? environment[CONFIG_VARIABLE];
  const entries = [
    ...(file === undefined ? [] : await readFileEntries(file)),
    ...readEnvironmentEntries(environment),
    ...readFlagEntries(flags),
  ].filter((entry) => entry.value !== undefined);
  const values = entries.map(({ key, value }) => [
    key,
    typeof value === 'string' ? getSetting(key).parse(value) : value,
  ]);
  const getDefaultName = (key: Key) => (getSetting(key).isSecret ? getVariableName(key) : `--${toKebabCase(key)}`);
  return validateOptions(
    Object.fromEntries(values),
    (key) => entries.findLast((entry) => entry.key === key)?.name ?? getDefaultName(key),
  );
}
