let tasks: (() => void)[] = [];

function runScheduledTasks(): void {
  // Tasks added meanwhile run too, so that what a task sends is written without another event-loop iteration.
  for (const task of tasks) task();
  tasks = [];
}

export function scheduleEndOfIteration(task: () => void): void {
  if (tasks.push(task) === 1) setImmediate(runScheduledTasks);
}

/** Returns a function that schedules `task` for the end of the iteration, once however often it is called. */
export function createIterationScheduler(task: () => void): () => void {
  let isScheduled = false;
  const run = (): void => {
    isScheduled = false;
    task();
  };
  return () => {
    if (!isScheduled) scheduleEndOfIteration(run);
    isScheduled = true;
  };
}
