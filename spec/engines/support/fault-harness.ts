import type { ConfirmChannel } from 'amqplib';
import { suite } from 'uvu';
import type { Clients } from '../../support/clients.ts';

export type ScenarioContext = { broker: Clients; channel: ConfirmChannel };
/** Creates state, calls `interrupt` once, and verifies the state through the context that it returns. */
export type Scenario = (context: ScenarioContext, interrupt: () => Promise<ScenarioContext>) => Promise<void>;

type Fixture = { broker: Clients; interrupt(): Promise<Clients>; dispose(): Promise<void> };

const createContext = async (broker: Clients) => ({ broker, channel: await broker.openConfirmChannel() });

/** Registers a test for each of `scenarios`. They run concurrently, so that they share one injected fault. */
export function defineFaultTests(
  faultName: string,
  scenarios: Record<string, Scenario>,
  createFixture: () => Promise<Fixture>,
) {
  const test = suite(faultName);
  const results = new Map<string, Promise<void>>();
  let fixture: Fixture;

  test.before(async () => {
    fixture = await createFixture();
    const setups: Promise<unknown>[] = [];
    const resumeCallbacks: ((broker: Clients) => void)[] = [];
    for (const [name, scenario] of Object.entries(scenarios)) {
      const context = await createContext(fixture.broker);
      const setup = new Promise<void>((onSetupDone) => {
        const result = scenario(context, () => {
          onSetupDone();
          return new Promise<Clients>((resume) => resumeCallbacks.push(resume)).then(createContext);
        });
        result.then(onSetupDone, () => onSetupDone());
        results.set(name, result);
      });
      setups.push(setup);
    }
    await Promise.all(setups);
    const broker = await fixture.interrupt();
    for (const resume of resumeCallbacks) resume(broker);
  });
  test.after(() => fixture.dispose());
  for (const name of Object.keys(scenarios)) test(`${name}, across ${faultName}`, () => results.get(name)!);
  test.run();
}
