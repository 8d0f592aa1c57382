import { rmSync } from 'node:fs';
import type { BrokerOptions } from '../../lib/config/index.ts';
import { type RunningBroker, startBroker } from '../../lib/index.ts';
import { Clients } from './clients.ts';
import { createTempDirectory } from './temp-files.ts';

/** A broker in this process, on ports and a directory of its own. */
export class EmbeddedBroker extends Clients {
  readonly dataDir: string;
  running!: RunningBroker;
  private readonly options: BrokerOptions;

  private constructor(options: BrokerOptions) {
    super();
    this.dataDir = options.dataDir ?? createTempDirectory();
    this.options = { amqpPort: 0, httpPort: 0, logLevel: 'silent', ...options };
    this.setLogin(options);
  }

  static async start(options: BrokerOptions = {}) {
    const broker = new EmbeddedBroker(options);
    await broker.launch();
    return broker;
  }

  /** A clean stop and start on the same directory. The ports change. */
  async restart() {
    await this.running.close();
    await this.launch();
  }

  /** Stops it and removes its directory. */
  async dispose() {
    await this.running.close();
    rmSync(this.dataDir, { recursive: true, force: true });
  }

  private async launch() {
    this.running = await startBroker({ ...this.options, dataDir: this.dataDir });
    this.amqpPort = this.running.amqpPort;
    this.httpPort = this.running.httpPort;
  }
}

export async function withBroker(use: (broker: EmbeddedBroker) => Promise<unknown>, options?: BrokerOptions) {
  const broker = await EmbeddedBroker.start(options);
  try {
    await use(broker);
  } finally {
    await broker.dispose();
  }
}
