import * as fc from 'fast-check';
import { test } from 'uvu';
import * as assert from 'uvu/assert';
import { compilePattern, PatternError } from '../../lib/support/pattern.ts';
import { SEED } from './random.ts';

const CASES: [pattern: string, matching: string[], others: string[]][] = [
  ['orders', ['eu.orders.new'], ['order']],
  ['^$', [''], ['a']],
  ['(?i)^HA\\.', ['ha.x', 'Ha.'], ['aha.x']],
  ['^(?!amq\\.).*', ['orders', '', 'amqx', 'x.amq.'], ['amq.gen-1']],
  ['^(?!(amq\\.)|(.*_fanout_)|(reply_)).*', ['compute'], ['amq.x', 'a_fanout_b', 'reply_1']],
  ['^((?!tmp).)*$', ['tm.p'], ['a.tmp.b']],
  ['^a(?i)b(?!c)', ['aB', 'abd'], ['AB', 'abC']],
  ['\\A(?=\\Qa.(\\E)[[:alpha:]][^]]{2}\\z', ['a.('], ['ab(', 'a.(x']],
  ['^(?<region>é|🐇)(?!\\d)', ['éa', '🐇'], ['🐇1']],
  ['(?<!dead)\\.letters', ['love.letters'], ['dead.letters']],
];

test('patterns in real use match as in PCRE', () => {
  for (const [source, matching, others] of CASES) {
    const pattern = compilePattern(source);
    const matched = [...matching, ...others].filter((name) => pattern.test(name));
    assert.equal(matched, matching, source);
  }
});

test("random patterns with look-aheads agree with JavaScript's engine", async () => {
  const { pattern } = fc.letrec<Record<string, string>>((tie) => ({
    atom: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom('a', 'b', '.', '\\.', '[ab]', '[^a]', '\\w'),
      tie('pattern').map((inner) => `(${inner})`),
    ),
    term: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom('^', '$', '\\b', 'a'),
      fc.tuple(tie('atom'), fc.constantFrom('', '', '*', '+?', '?', '{2}')).map((x) => x.join('')),
      fc.tuple(fc.constantFrom('=', '!'), tie('pattern')).map((x) => `(?${x.join('')})`),
    ),
    sequence: fc.array(tie('term'), { maxLength: 4 }).map((terms) => terms.join('')),
    pattern: fc.array(tie('sequence'), { minLength: 1, maxLength: 2 }).map((x) => x.join('|')),
  }));
  const names = fc.array(fc.string({ unit: fc.constantFrom('a', 'b', '.'), maxLength: 6 }));
  const agrees = fc.property(pattern, names, (source, texts) => {
    const [ours, reference] = [compilePattern(source), new RegExp(source)];
    return texts.every((text) => ours.test(text) === reference.test(text));
  });
  await fc.assert(agrees, { seed: SEED, numRuns: 2000 });
});

test('patterns that make other engines backtrack exponentially terminate', () => {
  for (const source of ['^(a+)+$', '^(a|aa)*$', '^(?=(a*)*$)', '^(.*a){30}$']) {
    assert.is(compilePattern(source).test(`${'a'.repeat(254)}!`), false, source);
  }
});

test('what is malformed, too large or cannot run in linear time is rejected', () => {
  const malformed = ['(', '[a', '*', '(?!a', '(?!a))', '(?!a)[', '(?!a)\\', '(?!*)'];
  const unbounded = ['(a)\\1', '(?!x)(a)\\1', '(?<=a)(?!b)', '(?!a)(?>b)', '(?!a)b*+'];
  const huge = ['a'.repeat(5000), '[ab]{999}'.repeat(9), `(?!a)${'('.repeat(4000)}`];
  for (const source of [...malformed, ...unbounded, ...huge]) {
    assert.throws(
      () => compilePattern(source),
      (error) => error instanceof PatternError,
      source,
    );
  }
});

test.run();
