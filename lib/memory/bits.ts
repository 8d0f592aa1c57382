export const hasBit = (bits: Uint8Array, index: number): boolean => (bits[index >> 3] & (1 << (index & 7))) !== 0;

export function setBit(bits: Uint8Array, index: number): void {
  bits[index >> 3] |= 1 << (index & 7);
}

export function countBits(bits: Uint8Array): number {
  let count = 0;
  for (const byte of bits) {
    if (byte === 0xff) count += 8;
    else for (let remainingBits = byte; remainingBits !== 0; remainingBits &= remainingBits - 1) count++;
  }
  return count;
}
