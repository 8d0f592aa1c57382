import { useSignal } from '@preact/signals';
import { buildApiPath, fetchJson, sendRequest } from '../client/http.ts';
import type { ImportReport } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { showConfirmDialog } from '../components/dialog.tsx';
import { Banner } from '../components/display.tsx';
import { type FormValues, SelectField, TextField, useSubmission } from '../components/form.tsx';
import { Card, PageHeader } from '../components/page.tsx';
import { downloadFile } from '../download.ts';
import { formatCount } from '../format.ts';
import { vhostNames } from '../vhost-filter.ts';

function getDefinitionsSegments(values: FormValues): string[] {
  return ['definitions', values.getString('vhost')].filter(Boolean);
}

function ScopeField({ label }: { label: string }) {
  const vhosts = vhostNames.value.map((name) => [name, `Virtual host ${name}`] as const);
  return <SelectField label={label} name="vhost" choices={[['', 'The whole broker'], ...vhosts]} />;
}

function Export() {
  const { submit, busy, failure } = useSubmission(async (values) => {
    const response = await sendRequest('GET', buildApiPath(getDefinitionsSegments(values)));
    downloadFile(`leveret-definitions-${new Date().toISOString().slice(0, 10)}.json`, await response.blob());
  });
  return (
    <Card title="Export" padded>
      <form class="stack" onSubmit={submit}>
        <p class="muted">
          The file holds no messages. An export of the whole broker holds password hashes, so keep it safe.
        </p>
        <ScopeField label="Export from" />
        {failure && <Banner>{failure}</Banner>}
        <div>
          <Button label="Download" icon="download" disabled={busy} />
        </div>
      </form>
    </Card>
  );
}

function Import() {
  const report = useSignal<ImportReport | undefined>();
  const { submit } = useSubmission((values) =>
    showConfirmDialog({
      title: `Import ${values.getFile('file').name}?`,
      consequence: 'Users, permissions and policies in the file replace those of the same name. Nothing is deleted.',
      submitLabel: 'Import',
      async action() {
        report.value = await fetchJson<ImportReport>(
          'POST',
          buildApiPath(getDefinitionsSegments(values), { report: true }),
          values.getFile('file'),
        );
        return undefined;
      },
    }),
  );
  return (
    <Card title="Import" padded>
      <form class="stack" onSubmit={submit}>
        <p class="muted">Merges a file from Leveret or RabbitMQ into what is here.</p>
        <ScopeField label="Import into" />
        <TextField label="Definitions file" name="file" type="file" accept=".json,application/json" required />
        <div>
          <Button label="Import file" kind="primary" />
        </div>
        {report.value && <Report {...report.value} />}
      </form>
    </Card>
  );
}

function Report({ imported, warnings }: ImportReport) {
  const counts = Object.entries(imported)
    .filter(([, count]) => count > 0)
    .map(([kind, count]) => `${kind.replaceAll('_', ' ')}: ${formatCount(count)}`);
  return (
    <>
      <Banner tone="accent" icon="check">
        {counts.length > 0 ? `Imported ${counts.join(', ')}.` : 'The file held no definitions.'}
      </Banner>
      {warnings.length > 0 && (
        <Banner tone="warning">
          {warnings.map((warning) => (
            <p>{warning}</p>
          ))}
        </Banner>
      )}
    </>
  );
}

export function DefinitionsPage() {
  return (
    <>
      <PageHeader
        title="Definitions"
        summary="Users, virtual hosts, queues, exchanges, bindings and policies as one JSON file."
      />
      <div class="columns">
        <Export />
        <Import />
      </div>
    </>
  );
}
