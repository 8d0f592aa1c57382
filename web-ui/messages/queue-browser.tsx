import { useSignal } from '@preact/signals';
import { useLive } from '../client/hooks.ts';
import { buildApiPath, fetchJson, sendRequest } from '../client/http.ts';
import type { Job, JobAction, QueuedMessageMetadata, QueueInfo } from '../client/types.ts';
import { Button, IconButton } from '../components/button.tsx';
import { FormDialog, openDialog } from '../components/dialog.tsx';
import { Banner, EmptyState, Meter } from '../components/display.tsx';
import type { FormValues } from '../components/form.tsx';
import { getQueueSegments } from '../components/links.tsx';
import { NameField } from '../components/name-fields.tsx';
import { reportFailure } from '../components/toasts.tsx';
import { formatCount, pluralize } from '../format.ts';
import { MessageBrowser, type Selection, SelectionBar } from './browser.tsx';
import { createQueuedColumns } from './columns.tsx';
import { getDeaths } from './deaths.ts';

const ACTIONS = {
  redrive: {
    verb: 'Send back',
    done: 'Sent back',
    icon: 'undo',
    effect: 'Each dead letter moves back to the queue that dead-lettered it. Other messages stay here.',
  },
  move: {
    verb: 'Move',
    done: 'Moved',
    icon: 'move',
    effect: 'A message leaves this queue only once the other has stored it.',
  },
  delete: { verb: 'Delete', done: 'Deleted', icon: 'trash', effect: 'This cannot be undone.' },
} as const;

export function QueueBrowser({ queue }: { queue: QueueInfo }) {
  const segments = [...getQueueSegments(queue), 'messages'];
  // A finished job is shown only to whoever started it here, until it is dismissed.
  const startedJobIds = useSignal<string[]>([]);
  const jobs = useLive<Job[]>(buildApiPath(['jobs'])).data ?? [];
  const shownJobs = jobs.filter(
    (job) =>
      job.vhost === queue.vhost &&
      job.queue === queue.name &&
      (job.state === 'running' || startedJobIds.value.includes(job.id)),
  );

  function confirm(action: JobAction, { ids, snapshot, clear }: Selection) {
    const { verb, effect } = ACTIONS[action];
    const description =
      ids.length > 0
        ? pluralize(ids.length, 'message')
        : `all ready messages (${formatCount(snapshot!.messages_ready)})`;
    async function start(values: FormValues): Promise<undefined> {
      const body = {
        ...(ids.length > 0 ? { ids } : { all: true, snapshot: snapshot!.token }),
        ...(action === 'move' && { destination: values.getString('destination') }),
      };
      const job = await fetchJson<Job>('POST', buildApiPath([...segments, action]), body);
      startedJobIds.value = [job.id];
      clear();
    }
    openDialog(
      <FormDialog
        title={`${verb} ${description}?`}
        submitLabel={verb}
        destructive={action === 'delete'}
        onSubmit={start}
      >
        <p class="confirmation">
          {effect}
          {ids.length === 0 && ' Messages that arrive from now on stay here.'}
        </p>
        {action === 'move' && <NameField label="To queue" name="destination" from={['queues', queue.vhost]} />}
      </FormDialog>,
    );
  }

  function toolbar(selection: Selection) {
    const { ids, visibleMessages } = selection;
    const button = (action: JobAction, kind?: 'danger') => (
      <Button
        label={`${ACTIONS[action].verb} ${ids.length > 0 ? 'selected' : 'all'}`}
        icon={ACTIONS[action].icon}
        kind={kind}
        onClick={() => confirm(action, selection)}
      />
    );
    return (
      <SelectionBar
        selection={selection}
        total={selection.snapshot?.messages_ready ?? queue.messages_ready}
        state="ready"
      >
        {visibleMessages.some((message) => getDeaths(message).length > 0) && button('redrive')}
        {button('move')}
        {button('delete', 'danger')}
      </SelectionBar>
    );
  }

  return (
    <>
      {shownJobs.map((job) => (
        <JobProgress key={job.id} job={job} onDismiss={() => (startedJobIds.value = [])} />
      ))}
      <MessageBrowser<QueuedMessageMetadata>
        columns={createQueuedColumns(queue)}
        vhost={queue.vhost}
        segments={segments}
        toolbar={toolbar}
        empty={
          <EmptyState icon="message" title="No messages are waiting">
            Choose Publish to send a test message. If consumers take it at once, pause the queue first.
          </EmptyState>
        }
      />
    </>
  );
}

function JobProgress({ job, onDismiss }: { job: Job; onDismiss: () => void }) {
  const { done, icon } = ACTIONS[job.action];
  const running = job.state === 'running';
  const isComplete = job.state === 'done' && job.skipped === 0;
  const action = running ? (
    <Button label="Stop" onClick={() => reportFailure(sendRequest('DELETE', buildApiPath(['jobs', job.id])))} />
  ) : (
    <IconButton label="Dismiss" icon="close" onClick={onDismiss} />
  );
  return (
    <Banner
      tone={running ? 'blue' : isComplete ? 'accent' : 'warning'}
      icon={isComplete ? 'check' : icon}
      action={action}
    >
      <div class="gauge">
        <span>
          <strong>
            {done} {formatCount(job.done)} of {pluralize(job.total, 'message')}
            {job.destination && ` to “${job.destination}”`}.
          </strong>
          {job.skipped > 0 && ` Skipped ${formatCount(job.skipped)}.`}
          {(job.state === 'failed' || job.state === 'cancelled') && ' Stopped early; the rest are still here.'}{' '}
          {job.reason}
        </span>
        {running && <Meter label="Progress" tone="blue" fraction={(job.done + job.skipped) / job.total} />}
      </div>
    </Banner>
  );
}
