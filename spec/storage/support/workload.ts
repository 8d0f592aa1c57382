import { setImmediate as yieldToEventLoop } from 'node:timers/promises';
import * as assert from 'uvu/assert';
import type { Entry } from '../../../lib/storage/log/entry.ts';
import { type Log, NO_ATTRIBUTE } from '../../../lib/storage/log/log.ts';
import { scanLog } from '../../../lib/storage/log/scan.ts';
import type { Store } from '../../../lib/storage/store.ts';
import type { Random } from '../../support/random.ts';
import { appendRecord, appendAsReplicas, getLog, readBody } from './stores.ts';

type ModelMessage = { entry: Entry; body: string; attribute?: number };
/** What each log should hold, oldest first. */
export type Model = Map<Log, ModelMessage[]>;

const QUEUES = ['a', 'b', 'c', 'd'];
const sumBodyBytes = (messages: ModelMessage[]) => messages.reduce((sum, { body }) => sum + body.length, 0);
const filterDurable = (messages: ModelMessage[]) => messages.filter(({ entry }) => entry.durable);

/** What a restart must find. */
export function summarizeModel(model: Model) {
  const lines: string[] = [];
  for (const [log, messages] of model) {
    const items = filterDurable(messages).map(
      ({ entry, body, attribute }) => `${entry.sequence}=${parseInt(body)}/${attribute ?? ''}`,
    );
    if (items.length > 0) lines.push(`${log.queue.label?.name} ${log.name}: ${items.join(' ')}`);
  }
  return lines.sort().join('\n');
}

/** A body is derived from its number, so any change is detectable. */
const createBody = (number: number) => `${number}.`.repeat(number % 41 === 0 ? 400 : 1 + ((number * 7) % 23));

function checkTotals(log: Log, messages: ModelMessage[]) {
  assert.equal(
    [log.count, log.bodyBytes, log.durableBodyBytes],
    [messages.length, sumBodyBytes(messages), sumBodyBytes(filterDurable(messages))],
  );
}

/** Reads all that a store holds, from all logs at once. */
export async function readModel(store: Store): Promise<Model> {
  const logs = [...store.queues.values()].flatMap((queue) => [...queue.logs.values()]);
  const read = async (log: Log) => {
    const messages: ModelMessage[] = [];
    await scanLog(
      log,
      0,
      (entry) => messages.push({ entry, body: readBody(entry), attribute: log.attributes?.get(entry.sequence) }) > 0,
    );
    for (const { body } of messages) assert.is(body, createBody(parseInt(body)));
    checkTotals(log, messages);
    assert.ok(log.nextSequence > (messages.at(-1)?.entry.sequence ?? -1));
    return [log, messages] as const;
  };
  return new Map(await Promise.all(logs.map(read)));
}

let lastNumber = 0;

/** Applies random operations to a store and to a model of it. */
export class Workload {
  /** The model after each atomic step, from the last one that was confirmed on. */
  possibleStates: string[];
  readonly model: Model;
  private confirmedStep = 0;
  private readonly store: Store;
  private readonly random: Random;
  private readonly queues: string[];
  private readonly transientFraction: number;
  private readonly sharingChance: number;
  private readonly append: typeof appendRecord;

  constructor(store: Store, model: Model, random: Random) {
    this.store = store;
    this.model = model;
    this.random = random;
    this.queues = QUEUES.slice(0, random.integer(1, QUEUES.length));
    this.transientFraction = random.pick([0, 0, 0.3]);
    this.append = random.pick([appendRecord, appendAsReplicas]);
    this.sharingChance = random.pick([0.2, 0.2, 1]);
    this.possibleStates = [summarizeModel(model)];
  }

  async run(steps: number) {
    const random = this.random;
    const checkpointChance = random.pick([0, 0.03, 0.4]);
    for (let step = 0; step < steps; step++) {
      if (random.chance(0.03)) this.truncateRandomLog();
      else for (let actions = random.integer(1, 4); actions > 0; actions--) this.runRandomAction();
      this.possibleStates.push(summarizeModel(this.model));
      if (random.chance(0.5)) this.requestConfirm();
      if (random.chance(0.2)) await this.verifyRandomRange();
      if (random.chance(0.05)) void this.store.runCompaction();
      if (random.chance(checkpointChance)) await Promise.race([this.store.checkpoint(), this.yieldRandomly(30)]);
      await this.yieldRandomly(4);
    }
  }

  private async yieldRandomly(maxIterations: number) {
    for (let iterations = this.random.integer(0, maxIterations); iterations > 0; iterations--) await yieldToEventLoop();
  }

  private requestConfirm() {
    const step = this.confirmedStep + this.possibleStates.length - 1;
    this.store.onDurable(() => {
      this.possibleStates.splice(0, step - this.confirmedStep);
      this.confirmedStep = Math.max(step, this.confirmedStep);
    });
  }

  private pickLog(): [Log, ModelMessage[]] {
    const log = getLog(this.store, this.random.pick(this.queues), this.random.chance(0.9) ? 'p0' : 'p1');
    if (!this.model.has(log)) this.model.set(log, []);
    return [log, this.model.get(log)!];
  }

  private runRandomAction() {
    const random = this.random;
    const [log, messages] = this.pickLog();
    const choice = random.integer(0, 99);
    if (choice < 45) this.publish(log);
    else if (messages.length === 0) return;
    else if (choice < 80) {
      const index = random.chance(0.5) ? 0 : random.integer(0, messages.length - 1);
      for (const { entry } of messages.splice(index, random.integer(1, 6))) log.settle(entry);
    } else if (choice < 86)
      this.settleRandomRange(log, messages, random.chance(0.2) ? Infinity : random.integer(1, 12));
    else if (choice < 99) {
      const message = random.pick(messages);
      message.attribute = choice < 95 ? choice : undefined;
      log.setAttribute(message.entry.sequence, message.attribute ?? NO_ATTRIBUTE, message.entry.durable);
    } else {
      for (const queueLog of log.queue.logs.values()) this.model.delete(queueLog);
      this.store.dropQueue(log.queue.id);
    }
  }

  /** To `log` alone, to the same logs each time, or to overlapping subsets of logs. */
  private publish(log: Log) {
    const random = this.random;
    const others = random.chance(this.sharingChance) ? [this.pickLog()[0], this.pickLog()[0], this.pickLog()[0]] : [];
    const otherChance = random.pick([0.5, 1]);
    for (let count = random.pick([1, 1, 3, 14]); count > 0; count--) {
      const logs = [...new Set([log, ...others.filter(() => random.chance(otherChance))])];
      const body = createBody(++lastNumber);
      const entries = this.append(this.store, logs, body, !this.random.chance(this.transientFraction));
      for (const [index, entry] of entries.entries()) this.model.get(logs[index])!.push({ entry, body });
    }
  }

  private settleRandomRange(log: Log, messages: ModelMessage[], span: number) {
    const start = this.random.integer(0, messages.length - 1);
    const from = messages[start].entry.sequence;
    const count = messages.slice(start).filter(({ entry }) => entry.sequence < from + span).length;
    const settled = messages.splice(start, count);
    log.settleRange(from, from + span, sumBodyBytes(settled), sumBodyBytes(filterDurable(settled)));
    return from;
  }

  /** Truncates as a follower does for records that its new leader lacks. */
  private truncateRandomLog() {
    const [log, messages] = this.pickLog();
    if (messages.length > 0) log.setNextSequence(this.settleRandomRange(log, messages, Infinity));
  }

  private async verifyRandomRange() {
    const [log, messages] = this.pickLog();
    checkTotals(log, messages);
    const expected = messages.slice(this.random.integer(0, messages.length)).slice(0, 20);
    const actual: string[] = [];
    if (expected.length > 0)
      await scanLog(log, expected[0].entry.sequence, (entry) => actual.push(readBody(entry)) < expected.length);
    assert.equal(
      actual,
      expected.map(({ body }) => body),
    );
  }
}
