import { useSignal } from '@preact/signals';
import { type FormValues, SelectField, TextField } from '../components/form.tsx';

const OFFSET_SPEC_LABELS = {
  interval: 'A while ago',
  time: 'A date and time',
  offset: 'An offset',
  first: 'The oldest message',
  last: 'The newest message',
};

/** Returns the stream offset spec in one of the formats that the API accepts. */
export function readOffsetSpec(values: FormValues): string {
  const specType = values.getString('place');
  if (specType === 'time') return new Date(values.getString('time')).toISOString();
  return specType === 'interval' || specType === 'offset' ? values.getString(specType) : specType;
}

export function OffsetSpecFields({ extraChoices }: { extraChoices?: Record<string, string> }) {
  const specType = useSignal('interval');
  return (
    <>
      <SelectField
        label="To"
        name="place"
        choices={Object.entries({ ...OFFSET_SPEC_LABELS, ...extraChoices })}
        onChange={(selected) => (specType.value = selected)}
      />
      {specType.value === 'interval' && (
        <TextField
          label="How long ago"
          name="interval"
          defaultValue="15m"
          required
          hint="Such as 30s, 15m, 2h or 7D."
        />
      )}
      {specType.value === 'time' && (
        <TextField
          label="Time"
          name="time"
          type="datetime-local"
          step={1}
          required
          hint="In this browser’s time zone."
        />
      )}
      {specType.value === 'offset' && <TextField label="Offset" name="offset" type="number" min={0} required />}
    </>
  );
}
