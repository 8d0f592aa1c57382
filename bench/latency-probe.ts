// A client in a process of its own, which makes small calls and reports its maximum round-trip latency on request.
import { setTimeout as sleep } from 'node:timers/promises';
import amqp from 'amqplib';

const connection = await amqp.connect(process.argv[2], { noDelay: true });
const channel = await connection.createChannel();
let maxLatencyMs = 0;
process.on('disconnect', () => process.exit());
process.on('message', () => process.send!(maxLatencyMs));
await channel.prefetch(1);
process.send!('ready');
for (;;) {
  const start = performance.now();
  await channel.prefetch(1);
  maxLatencyMs = Math.max(maxLatencyMs, performance.now() - start);
  await sleep(2);
}
