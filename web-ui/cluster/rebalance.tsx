import { useEffect, useState } from 'preact/hooks';
import { buildApiPath, fetchJson, sendRequest } from '../client/http.ts';
import { hasRole } from '../client/session.ts';
import type { PlannedMove, RebalanceOptions, RebalanceStatus } from '../client/types.ts';
import { Button } from '../components/button.tsx';
import { FormDialog } from '../components/dialog.tsx';
import { Banner, Meter } from '../components/display.tsx';
import { CheckField, type FormValues } from '../components/form.tsx';
import { Card } from '../components/page.tsx';
import { reportFailure } from '../components/toasts.tsx';
import { formatCount, pluralize } from '../format.ts';

const REBALANCE_PATH = buildApiPath(['cluster', 'rebalance']);

function summarizeMoves(moves: PlannedMove[]): string {
  if (moves.length === 0) return 'The cluster is balanced.';
  const replicaCount = moves.flatMap(({ from, to }) =>
    to.replicas.filter((node) => !from.replicas.includes(node)),
  ).length;
  const leaderCount = moves.filter(({ from, to }) => from.leader !== to.leader).length;
  return `This moves ${pluralize(replicaCount, 'replica')} and ${pluralize(leaderCount, 'leader')}.`;
}

export function RebalanceForm() {
  const [summary, setSummary] = useState('');
  useEffect(() => {
    const plan = fetchJson<{ moves: PlannedMove[] }>('POST', REBALANCE_PATH, { dry_run: true });
    reportFailure(plan.then(({ moves }) => setSummary(summarizeMoves(moves))));
  }, []);
  async function startRebalance(values: FormValues): Promise<string> {
    const options: RebalanceOptions = { leaders_only: values.isChecked('leaders_only'), wait: false };
    await sendRequest('POST', REBALANCE_PATH, options);
    return 'Started the rebalance.';
  }
  return (
    <FormDialog title="Spread the replicas and leaders evenly?" submitLabel="Rebalance" onSubmit={startRebalance}>
      <p class="confirmation">
        {summary} No message is lost. In a queue whose leader moves, those that are unacknowledged are redelivered.
      </p>
      <CheckField label="Leaders only" name="leaders_only" hint="Copies no messages, so a new node gets no work." />
    </FormDialog>
  );
}

export function RebalanceProgress({ status }: { status: RebalanceStatus }) {
  const {
    state,
    replicas_moved: replicasMoved,
    replicas_planned: replicasPlanned,
    moved: leadersMoved,
    leaders_planned: leadersPlanned,
  } = status;
  if (state === 'failed') return <Banner>The latest rebalance failed: {status.error}</Banner>;
  if (state !== 'running') return null;
  const cancelRebalance = () => reportFailure(sendRequest('DELETE', REBALANCE_PATH));
  const cancelButton = hasRole('administrator') && <Button label="Cancel" onClick={cancelRebalance} />;
  return (
    <Card title="Rebalancing" actions={cancelButton} padded>
      <div class="gauge">
        <span>
          Moved the replicas of {formatCount(replicasMoved)} of {pluralize(replicasPlanned, 'queue')}, and{' '}
          {formatCount(leadersMoved)} of {pluralize(leadersPlanned, 'leader')}.
        </span>
        <Meter
          label="Rebalance progress"
          fraction={(replicasMoved + leadersMoved) / Math.max(1, replicasPlanned + leadersPlanned)}
        />
      </div>
    </Card>
  );
}
