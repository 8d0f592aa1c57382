import { Slab } from '../../../lib/memory/slab.ts';

/** Slabs that were acquired and are not yet released. */
export const slabsInUse = new Set<Slab>();

// From here on a released slab is overwritten at once, and using it again throws.
const acquire = Slab.acquire.bind(Slab);
const { retain, release } = Object.getOwnPropertyDescriptors(Slab.prototype);

Slab.acquire = (bytes) => {
  const slab = acquire(bytes);
  slabsInUse.add(slab);
  return slab;
};

Slab.prototype.retain = function () {
  if (this.referenceCount <= 0) throw new Error('retained a slab after its release');
  retain.value!.call(this);
};

Slab.prototype.release = function () {
  if (this.referenceCount <= 0) throw new Error('released a slab twice');
  if (this.referenceCount === 1 && slabsInUse.delete(this)) this.bytes.fill(0xdd);
  release.value!.call(this);
};
