import { Cluster } from '../support/cluster.ts';
import { DEAD_LETTER_SCENARIOS } from './support/dead-letter-scenarios.ts';
import { defineFaultTests } from './support/fault-harness.ts';
import { DURABILITY_SCENARIOS } from './support/durability-scenarios.ts';
import { BINARY_KEY_SCENARIOS } from './support/binary-key-scenarios.ts';

defineFaultTests(
  'promotions',
  { ...DURABILITY_SCENARIOS, ...BINARY_KEY_SCENARIOS, ...DEAD_LETTER_SCENARIOS },
  async () => {
    const cluster = await Cluster.start();
    const [first, second, third] = cluster.nodes;
    await cluster.waitUntilHealthy();
    /** Every node is killed once, and so every queue loses its leader. */
    const interrupt = async () => {
      await cluster.waitUntilHealthy();
      for (const node of [first, second]) {
        await node.crashAndRestart();
        await cluster.waitUntilHealthy();
      }
      await third.kill();
      return first;
    };
    return { broker: first, interrupt, dispose: () => cluster.dispose() };
  },
);
