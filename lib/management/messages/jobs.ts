import { randomUUID } from 'node:crypto';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import type { QueueSnapshot, MessageAction } from '../../broker/queue-engine.ts';
import type { Queue } from '../../broker/queue.ts';
import type { VhostSession } from '../../broker/session.ts';
import { getErrorMessage } from '../../support/errors.ts';
import type { Job, JobAction } from '../api-types.ts';

/** Without `ids`, the job processes the first `total` ready messages within `ranges`. */
type JobRequest = {
  session: VhostSession;
  queue: Queue;
  messageAction: MessageAction;
  ids?: string[];
  ranges?: QueueSnapshot['ranges'];
  total: number;
};

/** `finished` resolves once the job's last batch has been counted. */
type RunningJob = { controller: AbortController; finished: Promise<void> };

const BATCH_SIZE = 500;
const MAX_FINISHED_JOBS = 200;
/** A batch can wait indefinitely for a destination that lost its leader. */
const CANCEL_TIMEOUT_MS = 2000;
const MISSING_REASON = 'some messages had been delivered or removed already';
const SKIP_REASONS: Record<JobAction, string> = {
  delete: 'some messages could not be deleted',
  move: 'the destination would have dropped some messages, or others for them: it is full, has a TTL of 0, or is gone or down',
  redrive:
    'some messages are not dead letters, or the queue that they died in is gone, down, full, has a TTL of 0 or is not yours to write to',
};

/** Each batch is durable by itself, so a job that is interrupted by a crash or cancelled loses no message. */
async function runJob(
  job: Job,
  { session, queue, messageAction, ids, ranges }: JobRequest,
  signal: AbortSignal,
): Promise<void> {
  let after: string | undefined;
  while (!signal.aborted && job.done + job.skipped < job.total) {
    if (session.getQueue(queue.name, 'read') !== queue) throw new Error(`${queue.resourceDescription} was deleted`);
    const processedCount = job.done + job.skipped;
    const limit = Math.min(BATCH_SIZE, job.total - processedCount);
    const batch = {
      ids: ids?.slice(processedCount, processedCount + limit),
      after,
      limit,
      ranges,
      user: session.user,
      batchId: `${job.id}/${processedCount}`,
    };
    const { done, skipped, last } = await queue.engine.runOperation('relocate', { ...messageAction, ...batch });
    const missingCount = ids ? limit - done - skipped : last === undefined ? job.total - processedCount : 0;
    job.done += done;
    job.skipped += skipped + missingCount;
    if (skipped > 0) job.reason = SKIP_REASONS[job.action];
    if (missingCount > 0) job.reason ??= MISSING_REASON;
    after = ids ? undefined : last;
    await nextTurn();
  }
  job.state = job.done + job.skipped < job.total ? 'cancelled' : 'done';
}

/** This node's running and most recently finished delete, move and redrive jobs. */
export class JobManager {
  /** Oldest first. */
  private readonly jobs = new Map<string, Job>();
  private readonly running = new Map<string, RunningJob>();

  start(request: JobRequest): Job {
    const { session, queue, messageAction, total } = request;
    const job: Job = {
      id: randomUUID(),
      action: messageAction.action,
      vhost: queue.vhost.name,
      queue: queue.name,
      destination: 'queue' in messageAction ? messageAction.queue : undefined,
      user: session.user ?? '',
      state: 'running',
      total,
      done: 0,
      skipped: 0,
      started_at: Date.now(),
    };
    const finished = this.list().filter(({ state }) => state !== 'running');
    for (const { id } of finished.slice(0, -MAX_FINISHED_JOBS)) this.jobs.delete(id);
    const controller = new AbortController();
    const jobFinished = runJob(job, request, controller.signal)
      .catch((error: unknown) => {
        job.state = 'failed';
        job.reason = getErrorMessage(error);
      })
      .finally(() => this.running.delete(job.id));
    this.running.set(job.id, { controller, finished: jobFinished });
    this.jobs.set(job.id, job);
    return job;
  }

  list(): Job[] {
    return [...this.jobs.values()];
  }

  /** Resolves, once the job's counts are final or the timeout has passed, to whether it was running here. */
  async cancel(id: string): Promise<boolean> {
    const running = this.running.get(id);
    const job = this.jobs.get(id);
    if (!running || !job) return false;
    running.controller.abort();
    await Promise.race([running.finished, sleep(CANCEL_TIMEOUT_MS, undefined, { ref: false })]);
    if (job.state !== 'running') return true;
    job.state = 'cancelled';
    job.reason = 'one batch is still waiting for its destination, and is counted once it is there';
    return true;
  }

  stop(): void {
    for (const { controller } of this.running.values()) controller.abort();
  }
}
