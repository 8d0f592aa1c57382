import { readFileSync } from 'node:fs';
import { runInThisContext } from 'node:vm';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { withBroker } from '../support/broker.ts';
import { PROJECT_ROOT } from '../support/command.ts';
import { waitUntil } from '../support/wait-until.ts';

for (const page of ['queues.md', 'streams.md']) {
  const text = readFileSync(`${PROJECT_ROOT}docs/${page}`, 'utf8');
  for (const section of text.split(/^## /m)) {
    const code = /^```js\n(.*?)^```/ms.exec(section)?.[1];
    if (code === undefined) continue;
    test(`the example under "${section.split('\n')[0]}" in ${page} prints what it says`, () =>
      withBroker(async (broker) => {
        const expected = Array.from(code.matchAll(/^\/\/ → (.*)$/gm), ([, line]) => line);
        const printed: string[] = [];
        const channel = await broker.openConfirmChannel();
        const run = runInThisContext(`async (channel, console) => {\n${code}}`);
        await run(channel, { log: (line: unknown) => printed.push(String(line)) });
        await waitUntil(() => printed.length >= Math.max(1, expected.length));
        await channel.checkExchange('amq.direct');
        assert.equal(printed, expected);
      }));
  }
}

test.run();
