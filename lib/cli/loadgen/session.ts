import { ClientConnection, type ClientConnectionClass } from './client-connection.ts';

/** What a run needs on the broker. */
export type Fixture = {
  /** Where it is declared, if not at the first of the clients' URLs. */
  declareUrl?: URL;
  declare?(connection: ClientConnection): Promise<unknown>;
  remove(connection: ClientConnection): Promise<unknown>;
};

/** The connections of one run. The failure of any ends it. */
export class LoadSession {
  private readonly urls: URL[];
  private readonly abortController = new AbortController();
  private readonly connections = new Set<ClientConnection>();

  constructor(urls: URL[]) {
    this.urls = urls;
  }

  get signal(): AbortSignal {
    return this.abortController.signal;
  }

  /** Assigns the URLs round-robin by `client`. The connection is not open yet. */
  connect<Kind extends ClientConnection>(ConnectionClass: ClientConnectionClass<Kind>, client: number): Kind {
    this.signal.throwIfAborted();
    const connection = new ConnectionClass(this.urls[client % this.urls.length], (error) =>
      this.abortController.abort(error),
    );
    this.connections.add(connection);
    return connection;
  }

  async close(connection: ClientConnection): Promise<void> {
    await connection.close();
    this.connections.delete(connection);
  }

  /** Settles as `work` does, unless a connection fails or `interruptSignal` aborts first. Closes all connections. */
  async run<Result>(work: () => Promise<Result>, interruptSignal?: AbortSignal): Promise<Result> {
    const { signal } = this;
    interruptSignal?.throwIfAborted();
    interruptSignal?.addEventListener('abort', () => this.abortController.abort(interruptSignal.reason), { signal });
    const aborted = new Promise<never>((_, reject) => signal.addEventListener('abort', () => reject(signal.reason)));
    try {
      const result = await Promise.race([work(), aborted]);
      await Promise.race([Promise.all([...this.connections].map((connection) => connection.close())), aborted]);
      return result;
    } finally {
      this.abortController.abort();
      for (const connection of this.connections) connection.destroy();
    }
  }
}

export async function withConnection(url: URL, use: (connection: ClientConnection) => Promise<unknown>): Promise<void> {
  const session = new LoadSession([url]);
  await session.run(async () => {
    const connection = session.connect(ClientConnection, 0);
    await connection.open();
    await use(connection);
  });
}

/** Whatever happens, it tries to remove what it declared. */
export async function withSession<Result>(
  urls: URL[],
  fixture: Fixture,
  interruptSignal: AbortSignal | undefined,
  work: (session: LoadSession) => Promise<Result>,
): Promise<Result> {
  const session = new LoadSession(urls);
  const { declareUrl = urls[0] } = fixture;
  try {
    await withConnection(declareUrl, async (connection) => fixture.declare?.(connection));
    return await session.run(() => work(session), interruptSignal);
  } finally {
    // A broker that cannot be reached has already caused the error that matters.
    await withConnection(declareUrl, (connection) => fixture.remove(connection)).catch(() => {});
  }
}
