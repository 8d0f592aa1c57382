import { Option } from 'commander';
import type { Setting } from '../config/setting.ts';
import { toKebabCase } from '../config/settings.ts';

/** The default is only described: passed to commander, it would override environment variables and the file. */
export function createSettingOption(key: string, setting: Setting<unknown>): Option {
  const { placeholder, description, default: fallback } = setting;
  const suffix = placeholder && fallback !== undefined ? ` (${JSON.stringify(fallback)})` : '';
  const switchValue = fallback === true ? ' [true|false]' : '';
  const flag = `--${toKebabCase(key)}${placeholder ? ` <${placeholder}>` : switchValue}`;
  return new Option(flag, description + suffix);
}
