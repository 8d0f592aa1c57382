import { AddressRanges } from '../net/address-ranges.ts';

/** This user's default password is public, so it may log in only over loopback. */
export const LOOPBACK_USER = 'guest';

const loopback = new AddressRanges(['127.0.0.0/8', '::1']);

export const isLoopbackAddress = (address: string): boolean => loopback.has(address);
