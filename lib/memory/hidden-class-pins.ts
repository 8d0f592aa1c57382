let pinnedInstances: Map<object, object> | undefined;

/** A pinned instance retains all that it references, so an embedded broker, which may close, does not call this. */
export function enableHiddenClassPins(): void {
  pinnedInstances = new Map();
}

/**
 * Retains the latest `instance` of a class. While idle, V8 collects the hidden class of each class without instances,
 * and discards all optimized code that depends on it. The next burst of messages would then start in the interpreter.
 */
export function pinHiddenClass(instance: object | undefined): void {
  if (instance) pinnedInstances?.set(instance.constructor, instance);
}
