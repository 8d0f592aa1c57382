import { useSignal } from '@preact/signals';
import type { ComponentChildren, InputHTMLAttributes, TargetedSubmitEvent } from 'preact';
import { useId } from 'preact/hooks';
import { getErrorMessage } from '../format.ts';

/** The values of a submitted form, by field name. */
export class FormValues {
  private readonly data: FormData;

  constructor(form: HTMLFormElement) {
    this.data = new FormData(form);
  }

  getStrings(name: string): string[] {
    return this.data.getAll(name).filter((value) => typeof value === 'string');
  }

  getString(name: string): string {
    return this.getStrings(name)[0] ?? '';
  }

  isChecked(name: string): boolean {
    return this.data.has(name);
  }

  getFile(name: string): File {
    return this.data.get(name) as File;
  }
}

/** Runs `action` on submit, one call at a time, and exposes its error message as `failure`. */
export function useSubmission(action: (values: FormValues) => Promise<void> | void) {
  const busy = useSignal(false);
  const failure = useSignal('');

  async function submit(event: TargetedSubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    if (busy.value) return;
    busy.value = true;
    failure.value = '';
    try {
      await action(new FormValues(event.currentTarget));
    } catch (error) {
      failure.value = getErrorMessage(error);
    } finally {
      busy.value = false;
    }
  }

  return { submit, busy: busy.value, failure: failure.value };
}

type LabelProps = { label: string; name: string; hint?: ComponentChildren };
type ControlAttributes = { id: string; name: string; 'aria-describedby': string | undefined };

function Field({
  label,
  name,
  hint,
  control,
}: LabelProps & { control: (attributes: ControlAttributes) => ComponentChildren }) {
  const id = useId();
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {control({ id, name, 'aria-describedby': hint ? `${id}-hint` : undefined })}
      {hint && (
        <p class="hint" id={`${id}-hint`}>
          {hint}
        </p>
      )}
    </div>
  );
}

type TextFieldProps = LabelProps &
  Pick<
    InputHTMLAttributes,
    'defaultValue' | 'placeholder' | 'required' | 'readOnly' | 'autocomplete' | 'autofocus' | 'min' | 'step' | 'accept'
  > & {
    type?: 'text' | 'password' | 'number' | 'file' | 'datetime-local';
    suggestions?: readonly string[];
    onInput?: (text: string) => void;
  };

export function TextField({ label, name, hint, suggestions, onInput, type, ...input }: TextFieldProps) {
  const control = (attributes: ControlAttributes) => (
    <>
      <input
        type={type as 'text'}
        autocomplete="off"
        autocapitalize="off"
        spellcheck={false}
        list={`${attributes.id}-suggestions`}
        onInput={(event) => onInput?.(event.currentTarget.value)}
        {...attributes}
        {...input}
      />
      {suggestions && (
        <datalist id={`${attributes.id}-suggestions`}>
          {suggestions.map((suggestion) => (
            <option key={suggestion} value={suggestion} />
          ))}
        </datalist>
      )}
    </>
  );
  return <Field label={label} name={name} hint={hint} control={control} />;
}

export function TextArea(field: LabelProps) {
  return <Field {...field} control={(attributes) => <textarea rows={6} spellcheck={false} {...attributes} />} />;
}

type SelectProps = LabelProps & {
  /** Values, or pairs of a value and its label. */
  choices: readonly (string | readonly [string, string])[];
  initial?: string;
  onChange?: (value: string) => void;
};

export function SelectField({ choices, initial, onChange, ...field }: SelectProps) {
  const selected = useSignal(initial);
  const pairs = choices.map((choice) => (typeof choice === 'string' ? [choice, choice] : choice));
  const control = (attributes: ControlAttributes) => (
    <select
      {...attributes}
      value={pairs.some(([value]) => value === selected.value) ? selected.value : pairs[0]?.[0]}
      onChange={(event) => {
        selected.value = event.currentTarget.value;
        onChange?.(selected.value);
      }}
    >
      {pairs.map(([value, label]) => (
        <option key={value} value={value}>
          {label}
        </option>
      ))}
    </select>
  );
  return <Field {...field} control={control} />;
}

export function CheckField({ label, name, hint, initial }: LabelProps & { initial?: boolean }) {
  const id = useId();
  return (
    <div class="check">
      <input type="checkbox" id={id} name={name} defaultChecked={initial} aria-describedby={`${id}-hint`} />
      <label for={id}>{label}</label>
      <p class="hint" id={`${id}-hint`}>
        {hint}
      </p>
    </div>
  );
}
