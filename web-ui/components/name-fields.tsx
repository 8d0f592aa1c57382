import { useSignal } from '@preact/signals';
import { useFetched } from '../client/hooks.ts';
import { buildApiPath } from '../client/http.ts';
import type { Page } from '../client/types.ts';
import { defaultVhost, vhostNames } from '../vhost-filter.ts';
import { SelectField, TextField } from './form.tsx';

const MAX_SUGGESTIONS = 20;

/** Returns up to `MAX_SUGGESTIONS` names that contain `text` from the list at `segments`. */
export function useSuggestions(segments: string[], text: string): string[] {
  const query = { page: 1, page_size: MAX_SUGGESTIONS, columns: 'name', name: text };
  const { data } = useFetched<Page<{ name: string }>>(buildApiPath(segments, query));
  return data?.items.map(({ name }) => name).filter(Boolean) ?? [];
}

type NameFieldProps = {
  label: string;
  name: string;
  from: string[];
  initial?: string;
  placeholder?: string;
  hint?: string;
  autofocus?: boolean;
};

/** A name to type, with suggestions from the list at `from`. Without a placeholder it is required. */
export function NameField({ from, initial = '', ...field }: NameFieldProps) {
  const inputValue = useSignal(initial);
  const suggestions = useSuggestions(from, inputValue.value);
  return (
    <TextField
      {...field}
      required={!field.placeholder}
      defaultValue={initial}
      suggestions={suggestions}
      onInput={(text) => (inputValue.value = text)}
    />
  );
}

/** Renders a select only if there are several vhosts, and otherwise a hidden input. */
export function VhostField({
  initial = defaultVhost.value,
  onChange,
}: {
  initial?: string;
  onChange?: (vhost: string) => void;
}) {
  if (vhostNames.value.length <= 1) return <input type="hidden" name="vhost" value={initial} />;
  return (
    <SelectField label="Virtual host" name="vhost" choices={vhostNames.value} initial={initial} onChange={onChange} />
  );
}
