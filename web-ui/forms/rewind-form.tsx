import { buildApiPath, sendRequest } from '../client/http.ts';
import type { GroupInfo, RewindBody } from '../client/types.ts';
import { FormDialog } from '../components/dialog.tsx';
import { type FormValues, SelectField } from '../components/form.tsx';
import { getGroupSegments } from '../components/links.tsx';
import { OffsetSpecFields, readOffsetSpec } from './offset-spec.tsx';

export function RewindForm({ group }: { group: GroupInfo }) {
  const partitions = group.positions.flatMap(({ partition }) => (partition === undefined ? [] : `${partition}`));
  async function rewind(values: FormValues): Promise<string> {
    const partition = values.getString('partition');
    const body: RewindBody = {
      to: readOffsetSpec(values),
      partition: partition === '' ? undefined : Number(partition),
    };
    await sendRequest('POST', buildApiPath([...getGroupSegments(group), 'rewind']), body);
    return `Moved group “${group.name}”.`;
  }
  return (
    <FormDialog title={`Rewind group “${group.name}”?`} submitLabel="Rewind" destructive onSubmit={rewind}>
      <p class="confirmation">
        Its consumers get every message from that offset on, including those they have handled.
      </p>
      <OffsetSpecFields extraChoices={{ next: 'The end, skipping what is unread' }} />
      {partitions.length > 0 && (
        <SelectField label="Partition" name="partition" choices={[['', 'All'], ...partitions]} />
      )}
    </FormDialog>
  );
}
