import assert from 'node:assert/strict';
import { randomBytes } from 'node:crypto';
import { type ChannelModel, type ConfirmChannel, connect, type GetMessage, type Options } from 'amqplib';
import { type Handshake, RawClient } from './raw-client.ts';
import { getMethodName } from '../raw/frames.ts';
import { assertCloseReason, type CloseReason, type ReplyTextMatcher } from './close-reason.ts';
import { getBodyString, TestConsumer, publishWithConfirm, waitForRoundTrip } from './consumer.ts';
import { type Credentials, ManagementClient } from './management.ts';
import { type BrokerKind, type TargetBroker, getVhost } from './target.ts';
import { retryAssertion, withTimeout } from './async.ts';

const ACCEPTED = 200;

export type Arguments = Record<string, unknown>;
export type Action = (channel: ConfirmChannel) => unknown;
type Identity = Partial<Credentials> & { vhost?: string; clientProperties?: Arguments };
type ValueByBroker<Value> = { leveret: Value; rabbit?: Value; rabbit3?: Value; rabbit4?: Value };
type CloseError = Error & { code: number; classId: number; methodId: number };

/** Thrown to end a case that cannot run against this target. */
export class SkipError extends Error {}

/** Per-case fixture: owns the connections and uniquely named objects, and removes them in `tearDown`. */
export class TestContext {
  /** The difference ids that the case declared, and whether this broker differs from Leveret in any of them. */
  readonly differences = new Set<string>();
  differsFromLeveret = false;
  readonly target: TargetBroker;
  readonly vhost: string;
  private readonly brokerKind: BrokerKind;
  private nextNodeIndex: number;
  private readonly prefix = `conformance-${randomBytes(5).toString('hex')}`;
  private nameCount = 0;
  private readonly disconnects: (() => unknown)[] = [];
  private readonly cleanups: (() => unknown)[] = [];
  private sharedChannels: Partial<Record<'setup' | 'publisher', Promise<ConfirmChannel>>> = {};

  /** `firstNodeIndex` selects the node of the first connection; later connections go round-robin. */
  constructor(target: TargetBroker, brokerKind: BrokerKind, firstNodeIndex: number) {
    this.target = target;
    this.brokerKind = brokerKind;
    this.nextNodeIndex = firstNodeIndex;
    this.vhost = getVhost(target.urls[0]);
  }

  get isLeveretCluster(): boolean {
    return this.brokerKind === 'leveret' && this.target.urls.length > 1;
  }

  /** Marks a difference listed in docs/compatibility.md, and returns what this broker is expected to do. */
  differs<Value>(id: string, expected: ValueByBroker<Value>): Value {
    this.differences.add(id);
    const key = this.brokerKind in expected ? this.brokerKind : 'rabbit';
    if (key === 'leveret' || !(key in expected)) return expected.leveret;
    this.differsFromLeveret = true;
    return expected[key] as Value;
  }

  /** Marks a difference, and skips the rest of the case on other brokers. */
  onlyOnLeveret(id: string): void {
    if (!this.differs(id, { leveret: true, rabbit: false })) throw new SkipError('Leveret only');
  }

  get api(): ManagementClient {
    if (!this.target.managementUrl) throw new SkipError('needs the HTTP API');
    return new ManagementClient(this, this.target.managementUrl);
  }

  /** Returns the function that restarts the broker. Only a suite with `isSerial` may use it. */
  requireRestart(): () => Promise<void> {
    const { restart } = this.target;
    if (!restart) throw new SkipError('needs --restart');
    return async () => {
      await restart();
      this.sharedChannels = {};
    };
  }

  createName(): string {
    return `${this.prefix}-${++this.nameCount}-`;
  }

  /** Formats a queue or exchange as it appears in reply texts. */
  describeResource(kind: 'queue' | 'exchange', name: string): string {
    return `${kind} '${name}' in vhost '${this.vhost}'`;
  }

  addCleanup(cleanup: () => unknown): void {
    this.cleanups.push(cleanup);
  }

  async connect({ username, password, vhost, clientProperties }: Identity = {}): Promise<ChannelModel> {
    const url = this.getNextUrl();
    if (username) Object.assign(url, { username, password: encodeURIComponent(password ?? '') });
    if (vhost) url.pathname = encodeURIComponent(vhost);
    const model = await connect(url.href, { noDelay: true, clientProperties });
    model.on('error', () => {}); // The call that it interrupts fails too, and reports it.
    this.disconnects.push(() => model.close());
    return model;
  }

  /** A confirm channel, on a connection of its own unless one is given. */
  async openChannel(model?: ChannelModel): Promise<ConfirmChannel> {
    const channel = await (model ?? (await this.connect())).createConfirmChannel();
    return channel.on('error', () => {});
  }

  /** A raw socket on which nothing has been sent. */
  openSocket(): RawClient {
    const client = new RawClient(this.getNextUrl());
    this.disconnects.push(() => client.destroy());
    return client;
  }

  /** A raw connection with channel 1 open. */
  openRawClient(handshake?: Handshake): Promise<RawClient> {
    return this.openSocket().open(handshake);
  }

  /** The shared setup channel. It must stay open: provoke errors with `assertClosesWith`. */
  getSetupChannel(): Promise<ConfirmChannel> {
    return (this.sharedChannels.setup ??= this.openChannel());
  }

  reserveQueueName(name = this.createName()): string {
    this.addCleanup(async () => (await this.getSetupChannel()).deleteQueue(name));
    return name;
  }

  reserveExchangeName(name = this.createName()): string {
    this.addCleanup(async () => (await this.getSetupChannel()).deleteExchange(name));
    return name;
  }

  /** Declares a queue, durable unless the options say otherwise. */
  async declareQueue(args: Arguments = {}, options: Options.AssertQueue & { name?: string } = {}): Promise<string> {
    const name = this.reserveQueueName(options.name);
    await (await this.getSetupChannel()).assertQueue(name, { ...options, arguments: args });
    return name;
  }

  /** Declares a queue and publishes `bodies` to it. */
  async declareQueueWithMessages(bodies: string[], args?: Arguments): Promise<string> {
    const queue = await this.declareQueue(args);
    await this.publishToQueue(queue, bodies);
    return queue;
  }

  async declareExchange(type: string, options: Options.AssertExchange & { name?: string } = {}): Promise<string> {
    const name = this.reserveExchangeName(options.name);
    await (await this.getSetupChannel()).assertExchange(name, type, options);
    return name;
  }

  async bindQueue(queue: string, exchange: string, key = '', args?: Arguments): Promise<void> {
    await (await this.getSetupChannel()).bindQueue(queue, exchange, key, args);
  }

  /** Declares a queue and binds it to `exchange` with `key`. */
  async declareBoundQueue(exchange: string, key = '', args?: Arguments): Promise<string> {
    const queue = await this.declareQueue();
    await this.bindQueue(queue, exchange, key, args);
    return queue;
  }

  /** Declares a queue with `args`, its dead-letter exchange, and a queue bound to that exchange. */
  async declareQueueWithDlx(
    args: Arguments = {},
  ): Promise<{ queue: string; deadLetterQueue: string; exchange: string }> {
    const exchange = await this.declareExchange('fanout');
    const deadLetterQueue = await this.declareBoundQueue(exchange);
    return {
      queue: await this.declareQueue({ 'x-dead-letter-exchange': exchange, ...args }),
      deadLetterQueue,
      exchange,
    };
  }

  /** Publishes and waits for the confirm; false is a nack. */
  async publish(exchange: string, key: string, body: string | Buffer, options?: Options.Publish): Promise<boolean> {
    return publishWithConfirm(await this.getPublishChannel(), exchange, key, body, options);
  }

  /** Publishes to the queue in order; returns for each message whether it was acked. */
  publishToQueue(queue: string, bodies: string[], options?: Options.Publish): Promise<boolean[]> {
    return Promise.all(bodies.map((body) => this.publish('', queue, body, options)));
  }

  /** Publishes as mandatory, and returns whether the message reached a queue. */
  async isRouted(exchange: string, key: string, options?: Options.Publish): Promise<boolean> {
    const channel = await this.getPublishChannel();
    let routed = true;
    const onReturn = (): void => void (routed = false);
    channel.on('return', onReturn);
    await publishWithConfirm(channel, exchange, key, 'probe', { ...options, mandatory: true });
    channel.off('return', onReturn);
    return routed;
  }

  /** A consumer on a connection of its own. */
  async consume(queue: string, options: Options.Consume & { prefetch?: number } = {}): Promise<TestConsumer> {
    const channel = await this.openChannel();
    if (options.prefetch) await channel.prefetch(options.prefetch);
    return TestConsumer.start(channel, queue, options);
  }

  /** Waits for a message and takes it with basic.get, without acknowledging it. */
  waitForMessage(channel: ConfirmChannel, queue: string): Promise<GetMessage> {
    return retryAssertion(async () => (await channel.get(queue)) || assert.fail('the queue stayed empty'));
  }

  /** Waits for `milliseconds` on the broker's own clock and timers, by letting a message with that TTL expire. */
  async waitForDuration(milliseconds: number): Promise<void> {
    await this.waitForReadyCount(await this.declareQueueWithMessages(['timer'], { 'x-message-ttl': milliseconds }), 0);
  }

  /** Rejects the next message of the queue without requeueing it. */
  async rejectNextMessage(queue: string): Promise<void> {
    const channel = await this.getSetupChannel();
    channel.reject(await this.waitForMessage(channel, queue), false);
  }

  /** Waits until the queue has this many ready messages. */
  async waitForReadyCount(queue: string, count: number): Promise<void> {
    const channel = await this.getSetupChannel();
    await channel.checkQueue(queue); // A missing queue fails at once.
    await retryAssertion(async () => assert.equal((await channel.checkQueue(queue)).messageCount, count));
  }

  /** Waits for `bodies.length` ready messages, drains `queue` and asserts that the bodies equal `bodies`. */
  async assertQueueContents(queue: string, bodies: string[]): Promise<GetMessage[]> {
    await this.waitForReadyCount(queue, bodies.length);
    const messages = await this.drainQueue(queue);
    assert.deepEqual(messages.map(getBodyString), bodies);
    return messages;
  }

  /** Removes and returns all ready messages of `queue`. */
  async drainQueue(queue: string): Promise<GetMessage[]> {
    const channel = await this.getSetupChannel();
    const messages: GetMessage[] = [];
    for (let message; (message = await channel.get(queue, { noAck: true }));) messages.push(message);
    return messages;
  }

  /** The reply code with which the action closes a fresh channel or its connection, or ACCEPTED. */
  async getReplyCode(action: Action, identity?: Identity): Promise<number> {
    return (await this.captureCloseReason(action, identity))?.code ?? ACCEPTED;
  }

  /** The action must close a fresh channel with a code below 500, or its connection with a higher one. */
  async assertClosesWith(
    action: Action,
    code: number,
    detail: ReplyTextMatcher,
    method?: string,
    identity?: Identity,
  ): Promise<void> {
    const closeReason = await this.captureCloseReason(action, identity);
    assert.ok(closeReason, `expected ${code}, but the broker accepted it`);
    assertCloseReason(closeReason, code, detail, method);
    assert.equal(closeReason.scope, code < 500 ? 'channel' : 'connection');
  }

  async waitUntilDeleted(kind: 'queue' | 'exchange', name: string): Promise<void> {
    await retryAssertion(async () => assert.equal(await this.exists(kind, name), false, `the ${kind} still exists`));
  }

  /** Polls by publishing, because a passive declare would reset the x-expires timer. */
  async waitUntilExpired(queue: string): Promise<void> {
    await retryAssertion(async () => assert.equal(await this.isRouted('', queue), false, 'the queue did not expire'));
  }

  async exists(kind: 'queue' | 'exchange', name: string): Promise<boolean> {
    const code = await this.getReplyCode((channel) => channel[kind === 'queue' ? 'checkQueue' : 'checkExchange'](name));
    return code !== 404;
  }

  /** Deletes the case's objects. Errors are ignored: an object may already be deleted. */
  async tearDown(): Promise<void> {
    const runIgnoringErrors = (step: () => unknown): Promise<unknown> =>
      withTimeout('a clean-up', Promise.try(step)).catch(() => (this.sharedChannels = {}));
    const disconnect = (): Promise<unknown> => Promise.all(this.disconnects.splice(0).map(runIgnoringErrors));
    await disconnect();
    this.sharedChannels = {};
    for (const cleanup of this.cleanups) await runIgnoringErrors(cleanup);
    await disconnect();
  }

  private getPublishChannel(): Promise<ConfirmChannel> {
    return (this.sharedChannels.publisher ??= this.openChannel());
  }

  private getNextUrl(): URL {
    return new URL(this.target.urls[this.nextNodeIndex++ % this.target.urls.length]);
  }

  private async captureCloseReason(
    action: Action,
    identity?: Identity,
  ): Promise<(CloseReason & { scope: string }) | undefined> {
    const model = await this.connect(identity);
    const channel = await this.openChannel(model);
    let closeReason: (CloseReason & { scope: string }) | undefined;
    const createCloseListener = (scope: string) => (error: Error) => {
      const { code, classId, methodId, message } = error as CloseError;
      const text = /with message "(.*)"$/s.exec(message)?.[1] ?? message;
      closeReason ??= { scope, code, text, method: getMethodName(classId, methodId) };
    };
    channel.on('error', createCloseListener('channel'));
    model.on('error', createCloseListener('connection'));
    try {
      await action(channel);
      await waitForRoundTrip(channel);
    } catch (error) {
      if (!closeReason) throw error;
    }
    if (closeReason?.scope !== 'connection') await model.close();
    return closeReason;
  }
}
