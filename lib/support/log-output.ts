import { writeSync } from 'node:fs';
import { getErrorCode } from './errors.ts';

const MAX_PENDING_BYTES = 1024 * 1024;
const RETRY_INTERVAL_MS = 10;
const EXIT_FLUSH_TIMEOUT_MS = 1000;

/** Writes lines to standard output without blocking. Lines beyond MAX_PENDING_BYTES are dropped and counted. */
class LogOutput {
  droppedLineCount = 0;
  private reportedLineCount = 0;
  private pendingLines: Buffer[] = [];
  private pendingBytes = 0;
  private isRetryScheduled = false;
  /** The first access to process.stdout puts a pipe or socket in non-blocking mode. In a worker it has no `fd`. */
  private readonly descriptor: number = process.stdout.fd ?? 1;

  constructor() {
    process.once('exit', () => this.flushBeforeExit());
  }

  write(line: string): void {
    if (this.pendingBytes < MAX_PENDING_BYTES) this.enqueue(line);
    else this.droppedLineCount++;
    this.flush();
  }

  private enqueue(line: string): void {
    const bytes = Buffer.from(line);
    this.pendingLines.push(bytes);
    this.pendingBytes += bytes.length;
  }

  private enqueueDropReport(): void {
    const lineCount = this.droppedLineCount - this.reportedLineCount;
    if (lineCount === 0) return;
    this.reportedLineCount = this.droppedLineCount;
    const msg = `dropped ${lineCount} log lines that standard output did not accept`;
    this.enqueue(`${JSON.stringify({ level: 'warn', time: new Date(), droppedLineCount: lineCount, msg })}\n`);
  }

  private flush(): void {
    const lines = this.pendingLines;
    try {
      while (lines.length > 0) {
        const writtenBytes = writeSync(this.descriptor, lines[0]);
        this.pendingBytes -= writtenBytes;
        if (writtenBytes < lines[0].length) lines[0] = lines[0].subarray(writtenBytes);
        else lines.shift();
        if (lines.length === 0) this.enqueueDropReport();
      }
    } catch (error) {
      if (getErrorCode(error) === 'EAGAIN') return this.scheduleRetry();
      // EPIPE or ENOSPC: a log failure must not stop the broker.
      this.droppedLineCount += lines.length;
      this.pendingLines = [];
      this.pendingBytes = 0;
    }
  }

  private scheduleRetry(): void {
    if (this.isRetryScheduled) return;
    this.isRetryScheduled = true;
    setTimeout(() => {
      this.isRetryScheduled = false;
      this.flush();
    }, RETRY_INTERVAL_MS).unref();
  }

  /** Timers no longer run in an 'exit' listener, so this sleeps between attempts. */
  private flushBeforeExit(): void {
    const deadline = performance.now() + EXIT_FLUSH_TIMEOUT_MS;
    const sleepCell = new Int32Array(new SharedArrayBuffer(4));
    for (this.flush(); this.pendingBytes > 0 && performance.now() < deadline; this.flush()) {
      Atomics.wait(sleepCell, 0, 0, 1);
    }
  }
}

let logOutput: LogOutput | undefined;

/** All loggers of the process share one output, which keeps their lines intact and in order. */
export const getLogOutput = (): { write(line: string): void } => (logOutput ??= new LogOutput());

export const getDroppedLogLineCount = (): number => logOutput?.droppedLineCount ?? 0;

/** Node opens a terminal in blocking mode, so a suspended one (Ctrl-S, a stalled SSH session) would block `write`. */
export function makeTerminalNonBlocking(): void {
  const stdout = process.stdout as typeof process.stdout & { _handle: { setBlocking(isBlocking: boolean): void } };
  if (stdout.isTTY) stdout._handle.setBlocking(false);
}
