import { rmSync } from 'node:fs';
import { launchProcess } from './command.ts';
import { waitUntil } from './wait-until.ts';
import { isPortOpen, findFreePort, createTempDirectory } from './temp-files.ts';

type EtcdOptions = { scheme?: 'http' | 'https'; flags?: string[] };

/** One member of a real etcd. It keeps its ports and its data across restarts. */
export class Etcd {
  readonly url: string;
  readonly directory = createTempDirectory();
  private readonly flags: string[];
  private run!: ReturnType<typeof launchProcess>;

  private constructor(url: string, flags: string[]) {
    this.url = url;
    this.flags = flags;
  }

  static async start(options?: EtcdOptions) {
    return (await Etcd.startMembers(1, options))[0];
  }

  static async startMembers(count: number, { scheme = 'http', flags = [] }: EtcdOptions = {}) {
    const allocateUrls = (urlScheme: string) =>
      Promise.all(Array.from({ length: count }, async () => `${urlScheme}://127.0.0.1:${await findFreePort()}`));
    const [urls, peerUrls] = [await allocateUrls(scheme), await allocateUrls('http')];
    // A single member waits for one election timeout before it serves.
    const timing = count === 1 ? ['--heartbeat-interval=10', '--election-timeout=100'] : [];
    const members = urls.map(
      (url, index) =>
        new Etcd(url, [
          `--name=e${index}`,
          `--listen-client-urls=${url}`,
          `--advertise-client-urls=${url}`,
          `--listen-peer-urls=${peerUrls[index]}`,
          `--initial-advertise-peer-urls=${peerUrls[index]}`,
          `--initial-cluster=${peerUrls.map((peerUrl, peerIndex) => `e${peerIndex}=${peerUrl}`).join(',')}`,
          ...timing,
          ...flags,
        ]),
    );
    await Promise.all(members.map((member) => member.restart()));
    return members;
  }

  signal(name: NodeJS.Signals) {
    this.run.child.kill(name);
  }

  async kill() {
    this.signal('SIGKILL');
    await this.run.finished;
  }

  async restart() {
    this.run = launchProcess(['etcd', `--data-dir=${this.directory}`, ...this.flags]);
    await waitUntil(() => isPortOpen(Number(new URL(this.url).port)));
  }

  /** Calls the JSON gateway. */
  async call(path: string, body: object) {
    const response = await fetch(`${this.url}/v3/${path}`, { method: 'POST', body: JSON.stringify(body) });
    if (!response.ok) throw new Error(`${path}: ${await response.text()}`);
    return response.json();
  }

  async dispose() {
    await this.kill();
    rmSync(this.directory, { recursive: true, force: true });
  }
}
