import { useSignal } from '@preact/signals';
import { IconButton } from './button.tsx';
import type { FormValues } from './form.tsx';

const VALUE_TYPES = ['text', 'number', 'boolean', 'JSON'] as const;
type ValueType = (typeof VALUE_TYPES)[number];

/** A key that the broker supports, suggested under `label`, and only once the key `dependsOn` is present. */
export type KnownKey = {
  key: string;
  label: string;
  type: ValueType;
  hint: string;
  initial?: string;
  dependsOn?: string;
};
type Entry = { id: number; key: string; type: ValueType; text: string; added?: boolean };

let lastId = 0;

function toEntry([key, value]: [string, unknown]): Entry {
  if (typeof value === 'string') return { id: ++lastId, key, type: 'text', text: value };
  const type = VALUE_TYPES.find((name) => name === typeof value) ?? 'JSON';
  return { id: ++lastId, key, type, text: JSON.stringify(value) };
}

function parseValue(key: string, type: string, text: string): unknown {
  if (type === 'text') return text;
  const expected = { number: 'a number', boolean: 'true or false' }[type] ?? 'valid JSON';
  try {
    const value: unknown = JSON.parse(type === 'boolean' ? text.toLowerCase() : text);
    if (type === 'JSON' || typeof value === type) return value;
  } catch {
    // Reported below, with the same message as a value of the wrong type.
  }
  throw new Error(`The value of ${key} must be ${expected}.`);
}

export function readEntries(values: FormValues, name: string): Record<string, unknown> {
  const types = values.getStrings(`${name}.type`);
  const texts = values.getStrings(`${name}.value`);
  const entries = new Map<string, unknown>();
  for (const [index, key] of values.getStrings(`${name}.key`).entries()) {
    if (key === '' && texts[index] === '') continue;
    if (key === '') throw new Error(`The value ${texts[index]} needs a key.`);
    if (entries.has(key)) throw new Error(`${key} is given twice.`);
    entries.set(key, parseValue(key, types[index], texts[index]));
  }
  return Object.fromEntries(entries);
}

type EntriesProps = { label: string; name: string; noun: string; known?: readonly KnownKey[]; initial?: object };

/** Edits a table of typed values: arguments, headers or a policy's definition. Read it with `readEntries`. */
export function EntriesField({ label, name, noun, known = [], initial = {} }: EntriesProps) {
  const entries = useSignal(Object.entries(initial).map(toEntry));
  const addEntry = (key: string, type: ValueType, text = '') =>
    (entries.value = [...entries.value, { id: ++lastId, key, type, text, added: true }]);
  const hasKey = (key: string) => entries.value.some((entry) => entry.key === key);
  const suggestedKeys = known.filter(
    ({ key, dependsOn }) => !hasKey(key) && (dependsOn === undefined || hasKey(dependsOn)),
  );

  return (
    <fieldset class="field">
      <legend>{label}</legend>
      {entries.value.map((entry) => (
        <EntryRow
          key={entry.id}
          name={name}
          entry={entry}
          hint={known.find(({ key }) => key === entry.key)?.hint}
          onChange={(changed) =>
            (entries.value = entries.value.flatMap((other) => (other === entry ? (changed ?? []) : other)))
          }
        />
      ))}
      <div class="chips">
        {suggestedKeys.map(({ key, label: plainName, type, hint, initial: text }) => (
          <button key={key} type="button" class="chip" title={hint} onClick={() => addEntry(key, type, text)}>
            + {plainName}
          </button>
        ))}
        <button type="button" class="chip" onClick={() => addEntry('', 'text')}>
          + {known.length > 0 ? 'Other' : 'Add'} {noun}
        </button>
      </div>
    </fieldset>
  );
}

type RowProps = { name: string; entry: Entry; hint?: string; onChange: (changed: Entry | undefined) => void };

function focusFirstBlank(row: HTMLElement | null): void {
  const inputs = [...(row?.querySelectorAll('input') ?? [])];
  // The row is not in the document yet when its ref is set.
  queueMicrotask(() => (inputs.find((input) => input.value === '') ?? inputs.at(-1))?.focus());
}

function EntryRow({ name, entry, hint, onChange }: RowProps) {
  return (
    <div class="entry" ref={entry.added ? focusFirstBlank : undefined}>
      <input
        name={`${name}.key`}
        aria-label="Key"
        placeholder="key"
        autocomplete="off"
        spellcheck={false}
        value={entry.key}
        onInput={(event) => onChange({ ...entry, key: event.currentTarget.value })}
      />
      <input
        name={`${name}.value`}
        aria-label={`Value of ${entry.key}`}
        placeholder="value"
        autocomplete="off"
        spellcheck={false}
        value={entry.text}
        onInput={(event) => onChange({ ...entry, text: event.currentTarget.value })}
      />
      <select
        name={`${name}.type`}
        aria-label={`Type of ${entry.key}`}
        value={entry.type}
        onChange={(event) => onChange({ ...entry, type: event.currentTarget.value as ValueType })}
      >
        {VALUE_TYPES.map((type) => (
          <option>{type}</option>
        ))}
      </select>
      <IconButton label={`Remove ${entry.key}`} icon="close" onClick={() => onChange(undefined)} />
      {hint && <p class="hint">{hint}</p>}
    </div>
  );
}
