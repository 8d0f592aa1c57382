import * as crypto from 'node:crypto';
import { createRequire } from 'node:module';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { compileFunction } from 'node:vm';
import { rolldown } from 'rolldown';
import type { VirtualClock } from '../virtual-clock.ts';

const START_TIME = Date.UTC(2027, 0, 1);
const IMMEDIATE_DELAY_MS = 0.02;
/** Each read of the monotonic clock takes this long, so that work slices expire. */
const CLOCK_READ_MS = 0.01;
const GLOBAL_NAMES = ['setTimeout', 'setInterval', 'setImmediate', 'clearTimeout', 'clearInterval', 'clearImmediate'];
const PARAMETER_NAMES = ['exports', 'require', 'Date', 'performance', 'AbortSignal', ...GLOBAL_NAMES];
const requireModule = createRequire(import.meta.url);

export type Program = ReturnType<typeof compileFunction>;

/** Bundles `entryFile` of this directory. `constants` replaces the values of top-level constants with those names. */
export async function compileProgram(entryFile: string, constants: Record<string, number> = {}): Promise<Program> {
  const bundle = await rolldown({
    input: join(import.meta.dirname, entryFile),
    platform: 'node',
    external: (id) => /^[^./]/.test(id) && id !== 'amqplib',
    transform: { define: { 'import.meta.url': JSON.stringify(pathToFileURL(import.meta.filename)) } },
  });
  const { output } = await bundle.generate({ format: 'cjs', codeSplitting: false, dynamicImportInCjs: false });
  let { code } = output[0];
  for (const [name, value] of Object.entries(constants)) {
    const declaration = new RegExp(`^(const |var |\\t)${name} = [^;]+;`, 'm');
    if (!declaration.test(code)) throw new Error(`${entryFile} declares no constant ${name}`);
    code = code.replace(declaration, `$1${name} = ${value};`);
  }
  return compileFunction(code, PARAMETER_NAMES, { filename: `bundle of ${entryFile}` });
}

/** A simulated process. It has its own instance of every module, virtual timers, and seeded random values. */
export class Sandbox {
  readonly host: string;
  isAlive = true;
  private readonly clock: VirtualClock;
  private frozenUntil = 0;
  private lastClockValue = 0;

  constructor(clock: VirtualClock, host: string) {
    this.clock = clock;
    this.host = host;
  }

  /** Runs `task` after `delayMs`: not before the process is thawed, and never once it is dead. */
  schedule(delayMs: number, task: () => void) {
    this.clock.schedule(delayMs, () => {
      const frozenMs = this.frozenUntil - this.clock.now;
      if (frozenMs > 0) this.schedule(frozenMs, task);
      else if (this.isAlive) task();
    });
  }

  sleep(delayMs: number) {
    return new Promise<void>((resolve) => this.schedule(delayMs, resolve));
  }

  freeze(durationMs: number) {
    this.frozenUntil = Math.max(this.frozenUntil, this.clock.now + durationMs);
  }

  /** Returns the program's exports. `overrides` replaces members of the built-in modules that it names. */
  load<Exports>(program: Program, overrides: Record<string, object>) {
    const clock = this.clock;
    const performance = {
      now: () => (this.lastClockValue = Math.max(this.lastClockValue + CLOCK_READ_MS, clock.now)),
    };
    const allOverrides = {
      ...overrides,
      crypto: this.createCrypto(),
      perf_hooks: { performance },
      'timers/promises': this.createPromiseTimers(),
    };
    const require = (id: string) => {
      const members = allOverrides[id.replace('node:', '')];
      return members ? { ...requireModule(id), ...members } : requireModule(id);
    };
    const VirtualDate = class extends Date {
      static override now = () => START_TIME + Math.floor(clock.now);
    };
    const createTimeoutSignal = (delayMs: number) => {
      const controller = new AbortController();
      this.schedule(delayMs, () => controller.abort(new Error(`timeout after ${delayMs} ms`)));
      return controller.signal;
    };
    const clearTimer = (timer?: { cancel(): void }) => timer?.cancel();
    const exports = {};
    program(
      exports,
      require,
      VirtualDate,
      performance,
      { timeout: createTimeoutSignal, any: (signals: AbortSignal[]) => AbortSignal.any(signals) },
      (task, delayMs = 0, ...args) => this.createTimer(() => task(...args), Math.max(1, delayMs), false),
      (task, delayMs) => this.createTimer(task, Math.max(1, delayMs), true),
      (task, ...args) => this.createTimer(() => task(...args), IMMEDIATE_DELAY_MS, false),
      clearTimer,
      clearTimer,
      clearTimer,
    );
    return exports as Exports;
  }

  private createTimer(task: () => void, delayMs: number, repeats: boolean) {
    let generation = 0;
    const timer = {
      ref: () => timer,
      unref: () => timer,
      cancel: () => generation++,
      refresh: () => {
        const scheduledGeneration = ++generation;
        this.schedule(delayMs, () => {
          if (generation !== scheduledGeneration) return;
          if (repeats) timer.refresh();
          task();
        });
        return timer;
      },
    };
    return timer.refresh();
  }

  private createPromiseTimers() {
    return {
      setImmediate: () => this.sleep(IMMEDIATE_DELAY_MS),
      setTimeout: (delayMs: number, value: unknown, { signal }: { signal?: AbortSignal } = {}) =>
        new Promise((resolve, reject) => {
          const abort = () => reject(signal!.reason as Error);
          if (signal?.aborted) return abort();
          signal?.addEventListener('abort', abort);
          this.schedule(Math.max(1, delayMs), () => {
            signal?.removeEventListener('abort', abort);
            resolve(value);
          });
        }),
    };
  }

  private createCrypto() {
    const { random } = this.clock;
    return {
      randomBytes: random.bytes,
      randomInt: (first: number, end?: number) =>
        end === undefined ? random.integer(0, first - 1) : random.integer(first, end - 1),
      randomUUID: () =>
        random
          .bytes(16)
          .toString('hex')
          .replace(/^(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-'),
      // The real one completes in another thread, at a time that the seed does not determine.
      scrypt: (secret: string, salt: string, keyBytes: number, callback: (error: null, key: Buffer) => void) =>
        this.schedule(1, () => callback(null, crypto.hash('sha512', secret + salt, 'buffer').subarray(0, keyBytes))),
    };
  }
}
