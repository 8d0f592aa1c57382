import amqp, { type Options, type SocketOptions } from 'amqplib';
import type { EventEmitter } from 'node:events';

/** Without a listener, amqplib's 'error' event would end the process. */
function ignoreErrors<T extends EventEmitter>(emitter: T) {
  return emitter.on('error', () => {});
}

/** The error with which the broker closes a connection or a channel. Call it beforehand. */
export function waitForCloseError(emitter: EventEmitter): Promise<Error & { code?: number }> {
  return new Promise((resolve) => emitter.once('error', resolve).once('close', resolve));
}

/** The ways in which a spec talks to a broker on loopback. */
export class Clients {
  amqpPort = 0;
  httpPort = 0;
  login = { username: 'guest', password: 'guest' };

  get url() {
    return `amqp://${this.login.username}:${this.login.password}@127.0.0.1:${this.amqpPort}`;
  }

  get httpUrl() {
    return `http://127.0.0.1:${this.httpPort}`;
  }

  /** Its channels tolerate errors too: observe them by a rejected call or `waitForCloseError`. */
  async connect(options: Options.Connect = {}, socketOptions: SocketOptions = {}) {
    const address = { hostname: '127.0.0.1', port: this.amqpPort, ...this.login, ...options };
    const connection = ignoreErrors(await amqp.connect(address, { noDelay: true, ...socketOptions }));
    const createChannel = connection.createChannel.bind(connection);
    const createConfirmChannel = connection.createConfirmChannel.bind(connection);
    connection.createChannel = () => createChannel().then(ignoreErrors);
    connection.createConfirmChannel = () => createConfirmChannel().then(ignoreErrors);
    return connection;
  }

  /** On a connection of its own. */
  async openChannel(options?: Options.Connect) {
    return (await this.connect(options)).createChannel();
  }

  /** On a connection of its own. */
  async openConfirmChannel(options?: Options.Connect) {
    return (await this.connect(options)).createConfirmChannel();
  }

  /** Calls `/api/<path>` and gives the parsed body. Throws unless the status is 2xx. */
  async api(method: string, path: string, body?: unknown) {
    const { username, password } = this.login;
    const response = await fetch(`${this.httpUrl}/api/${path}`, {
      method,
      headers: {
        authorization: `Basic ${btoa(`${username}:${password}`)}`,
        'content-type': 'application/json',
        // A pooled socket would be dead after a restart.
        connection: 'close',
      },
      body: JSON.stringify(body),
    });
    const text = await response.text();
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${text}`);
    return text === '' ? undefined : JSON.parse(text);
  }

  protected setLogin(options: { defaultUser?: string; defaultPassword?: string }) {
    const { defaultUser = 'guest', defaultPassword = 'guest' } = options;
    this.login = { username: defaultUser, password: defaultPassword };
  }
}
