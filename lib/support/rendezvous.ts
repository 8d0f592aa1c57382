/** Mixes two hashes into a number strictly between 0 and 1 (the finaliser of MurmurHash3). */
function hashToUnitInterval(keyHash: number, memberHash: number): number {
  let mixed = keyHash ^ Math.imul(memberHash, 0x9e3779b1);
  mixed = Math.imul(mixed ^ (mixed >>> 16), 0x85ebca6b);
  mixed = Math.imul(mixed ^ (mixed >>> 13), 0xc2b2ae35);
  return (((mixed ^ (mixed >>> 16)) >>> 0) + 0.5) / 2 ** 32;
}

/**
 * Weighted rendezvous hashing: a key belongs to the member with the highest score. That is the same
 * on every node, in whatever order members were added, and a new member takes keys only for itself.
 */
export function computeRendezvousScore(keyHash: number, memberHash: number, weight = 1): number {
  return -weight / Math.log(hashToUnitInterval(keyHash, memberHash));
}
