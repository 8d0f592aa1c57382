import { type Properties, propertyFlags } from '../../message/properties.ts';
import type { MessageProperties } from '../api-types.ts';

/** Each property's name in the codec, and in the API. */
export const PROPERTY_NAMES = Object.keys(propertyFlags).map(
  (name) =>
    [name, name.replace(/[A-Z]/, (capital) => `_${capital.toLowerCase()}`)] as [
      keyof Properties,
      keyof MessageProperties,
    ],
);
