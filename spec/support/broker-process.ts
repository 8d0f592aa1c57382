import { rmSync } from 'node:fs';
import { type BrokerOptions, toKebabCase } from '../../lib/config/settings.ts';
import { Clients } from './clients.ts';
import { launchProcess, LEVERET } from './command.ts';
import { waitUntil } from './wait-until.ts';
import { isPortOpen, findFreePort, createTempDirectory } from './temp-files.ts';

export type ProcessOptions = BrokerOptions & {
  amqpPort?: number;
  httpPort?: number;
  env?: Record<string, string>;
  /** A command that the broker runs under, such as `['prlimit', '--fsize=1000000']`. */
  wrapper?: string[];
  /** What to run instead of the built `leveret` command. */
  command?: string[];
};

/** `leveret serve` from dist/. It keeps its ports and its directory across restarts. */
export class BrokerProcess extends Clients {
  readonly dataDir: string;
  private options: ProcessOptions;
  private run!: ReturnType<typeof launchProcess>;

  private constructor(options: ProcessOptions) {
    super();
    this.dataDir = options.dataDir ?? createTempDirectory();
    this.options = options;
    this.setLogin(options);
  }

  static async start(options: ProcessOptions = {}) {
    const broker = new BrokerProcess(options);
    broker.amqpPort = options.amqpPort ?? (await findFreePort());
    broker.httpPort = options.httpPort ?? (await findFreePort());
    await broker.restart();
    return broker;
  }

  get pid() {
    return this.run.child.pid!;
  }

  get isRunning() {
    const { exitCode, signalCode } = this.run.child;
    return exitCode === null && signalCode === null;
  }

  /** All that the current run has printed. */
  get output() {
    return this.run.printed.stdout + this.run.printed.stderr;
  }

  /** Resolves when the current run ends: `{ code, stdout, stderr }`. */
  get finished() {
    return this.run.finished;
  }

  signal(name: NodeJS.Signals) {
    this.run.child.kill(name);
  }

  kill(signal: NodeJS.Signals = 'SIGKILL') {
    this.signal(signal);
    return this.finished;
  }

  /** Starts a broker that has ended, and waits until it serves. */
  async restart(changes: ProcessOptions = {}) {
    this.options = { ...this.options, ...changes };
    const { env, wrapper = [], command = LEVERET, ...options } = this.options;
    const { dataDir, amqpPort, httpPort } = this;
    const flags = Object.entries({ ...options, dataDir, amqpPort, httpPort })
      .filter(([, value]) => value !== undefined)
      .map(([key, value]) => `--${toKebabCase(key)}${value === true ? '' : `=${String(value)}`}`);
    this.run = launchProcess([...wrapper, ...command, 'serve', ...flags], { env });
    let hasEnded = false;
    void this.finished.then(() => (hasEnded = true));
    await waitUntil(() => hasEnded || isPortOpen(amqpPort), 60_000).catch(() => (hasEnded = true));
    if (hasEnded) throw new Error(`the broker did not start: ${this.output}`);
  }

  async crashAndRestart(changes?: ProcessOptions) {
    await this.kill();
    await this.restart(changes);
  }

  /** Kills it and removes its directory. */
  async dispose() {
    await this.kill();
    rmSync(this.dataDir, { recursive: true, force: true });
  }
}

export async function withBrokerProcess(use: (broker: BrokerProcess) => Promise<unknown>, options?: ProcessOptions) {
  const broker = await BrokerProcess.start(options);
  try {
    await use(broker);
  } catch (error) {
    console.error(`The broker's last output:\n${broker.output.slice(-2000)}`);
    throw error;
  } finally {
    await broker.dispose();
  }
}
