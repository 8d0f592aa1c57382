/** The seed of every randomised spec. `SEED=n npm run spec` explores other cases. */
export const SEED = Number(process.env.SEED ?? 20_270_104);

/** A repeatable source of random values (Mulberry32). */
export function createSeededRandom(seed = SEED) {
  let state = seed;
  function fraction() {
    state = (state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(state ^ (state >>> 15), state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  }
  /** From `lowest` to `highest`, both included. */
  const integer = (min: number, max: number) => min + Math.floor(fraction() * (max - min + 1));
  return {
    fraction,
    integer,
    chance: (probability: number) => fraction() < probability,
    pick: <T>(choices: readonly T[]) => choices[integer(0, choices.length - 1)],
    bytes: (length: number) => Buffer.from(Uint8Array.from({ length }, () => integer(0, 255))),
  };
}

export type Random = ReturnType<typeof createSeededRandom>;
