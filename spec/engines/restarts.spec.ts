import { BrokerProcess } from '../support/broker-process.ts';
import { DEAD_LETTER_SCENARIOS } from './support/dead-letter-scenarios.ts';
import { defineFaultTests } from './support/fault-harness.ts';
import { DURABILITY_SCENARIOS } from './support/durability-scenarios.ts';
import { BINARY_KEY_SCENARIOS } from './support/binary-key-scenarios.ts';

// After SIGKILL the state comes from the journal, and after SIGTERM from a checkpoint.
for (const signal of ['SIGKILL', 'SIGTERM'] as const) {
  defineFaultTests(signal, { ...DURABILITY_SCENARIOS, ...BINARY_KEY_SCENARIOS, ...DEAD_LETTER_SCENARIOS }, async () => {
    const broker = await BrokerProcess.start();
    const interrupt = async () => {
      await broker.kill(signal);
      await broker.restart();
      return broker;
    };
    return { broker, interrupt, dispose: () => broker.dispose() };
  });
}
