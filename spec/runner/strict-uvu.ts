// uvu's `suite` and `test`, with time-outs and with nothing swallowed.
import { inspect } from 'node:util';
import * as uvu from 'uvu';

const TEST_TIMEOUT_MS = Number(process.env.SPEC_TEST_TIMEOUT_MS ?? 120_000);

export const declared: { name: string; hasStarted: boolean }[] = [];

function withTimeout(handler) {
  return async (context) => {
    let timer;
    const timeout = new Promise((_, reject) => {
      const error = new Error(`timed out after ${TEST_TIMEOUT_MS} ms`);
      timer = setTimeout(reject, TEST_TIMEOUT_MS, error);
    });
    try {
      await Promise.race([handler(context), timeout]);
    } catch (thrown) {
      throw thrown instanceof Error ? thrown : new Error(`threw ${inspect(thrown)}`);
    } finally {
      clearTimeout(timer);
    }
  };
}

function wrapHook(addHook) {
  return (handler) =>
    addHook((context) =>
      withTimeout(handler)(context).catch((error) => {
        console.log('A hook failed:', error);
        throw error;
      }),
    );
}

function wrapHooks(addHook) {
  return Object.assign(wrapHook(addHook), { each: wrapHook(addHook.each) });
}

function createForbiddenMethod(method: string) {
  return (name: string) => {
    throw new Error(`remove .${method} from "${name}": every test must run`);
  };
}

export function suite(title?: string, state?: object) {
  const inner = uvu.suite(title, state);
  function declare(name: string, handler) {
    const entry = { name, hasStarted: false };
    declared.push(entry);
    inner(name, (context) => {
      entry.hasStarted = true;
      return withTimeout(handler)(context);
    });
  }
  return Object.assign(declare, {
    before: wrapHooks(inner.before),
    after: wrapHooks(inner.after),
    only: createForbiddenMethod('only'),
    skip: createForbiddenMethod('skip'),
    run: () => inner.run(),
  });
}

export const test = suite();
