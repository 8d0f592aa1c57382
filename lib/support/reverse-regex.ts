// RE2 supports lookbehind but not lookahead. A pattern matches a string exactly when the reversed pattern matches the
// reversed string, and reversing a pattern turns every lookahead into a lookbehind.

const TOKEN = new RegExp(
  [
    /\\Q.*?(?:\\E|$)/, // quoted text
    /\\[pPx]\{[^}]*\}|\\[pP].|\\x..|\\[0-7]{1,3}|\\./, // escape
    /\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]/, // character class
    /\(\?[a-zA-Z-]*[:)]|\(\?<?[=!]|\(\?P?<\w+>/, // flags, or the start of a special group
    /(?:[*+?]|\{\d+(?:,\d*)?\})\??/, // repetition
    /./,
  ]
    .map((part) => part.source)
    .join('|'),
  'gsu',
);
const REPETITION = /^(?:[*+?]|\{\d)/;
const FLAGS = /^\(\?([a-zA-Z-]*)\)$/;
const REVERSED_TOKENS = new Map([
  ['^', '$'],
  ['$', '^'],
  ['\\A', '\\z'],
  ['\\z', '\\A'],
  ['(?=', '(?<='],
  ['(?!', '(?<!'],
  ['{', '\\{'],
]);

function tokenize(source: string): string[] {
  return (source.match(TOKEN) ?? []).flatMap((token) =>
    token.startsWith('\\Q')
      ? Array.from(token.slice(2).replace(/\\E$/, ''), (character) => `\\Q${character}\\E`)
      : token,
  );
}

function reverseGroupStart(token: string): string {
  if (token === '(?<=' || token === '(?<!') {
    throw new Error('lookahead and lookbehind cannot be combined');
  }
  return REVERSED_TOKENS.get(token) ?? (token.endsWith(':') ? token : '(?:');
}

/** Consumes tokens up to the end of the current group. */
function reverseGroup(tokens: string[]): string {
  const alternatives: string[][] = [[]];
  // `(?i)` acts on what follows it, which ends up before it, so each atom carries its own flags.
  const flags: string[] = [];
  while (tokens.length > 0 && tokens[0] !== ')') {
    const token = tokens.shift()!;
    const atoms = alternatives.at(-1)!;
    const flagChange = FLAGS.exec(token);
    if (token === '|') alternatives.push([]);
    else if (flagChange) flags.push(flagChange[1]);
    else if (REPETITION.test(token)) {
      if (atoms.length === 0) throw new Error(`nothing to repeat before ${token}`);
      atoms[0] += token;
    } else {
      const atom = reverseAtom(token, tokens);
      atoms.unshift(flags.reduceRight((inner, flag) => `(?${flag}:${inner})`, atom));
    }
  }
  return alternatives.map((atoms) => atoms.join('')).join('|');
}

function reverseAtom(token: string, remainingTokens: string[]): string {
  if (token === '[' || token === '\\') throw new Error(`unfinished ${token}`);
  if (!token.startsWith('(')) return REVERSED_TOKENS.get(token) ?? token;
  const group = `${reverseGroupStart(token)}${reverseGroup(remainingTokens)})`;
  if (remainingTokens.shift() !== ')') throw new Error('missing closing )');
  return group;
}

export function hasLookahead(source: string): boolean {
  return tokenize(source).some((token) => token === '(?=' || token === '(?!');
}

export function reverseRegex(source: string): string {
  const tokens = tokenize(source);
  const reversed = reverseGroup(tokens);
  if (tokens.length > 0) throw new Error('unexpected )');
  return reversed;
}
