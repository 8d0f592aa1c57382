import { randomInt } from 'node:crypto';
import type { Message } from '../../message/message.ts';
import type { Binding, Router } from './exchange.ts';
import { routingBudget } from './routing-budget.ts';

/**
 * The empty key has no words; anywhere else an empty word is a word. A run of wildcards becomes its `*`s and at most
 * one `#` after them. That matches the same keys, and bounds the nodes that a short key can reach whatever is bound.
 */
function parsePattern(bindingKey: string): string[] {
  const words: string[] = [];
  for (const word of bindingKey === '' ? [] : bindingKey.split('.')) {
    if (words.at(-1) !== '#' || (word !== '*' && word !== '#')) words.push(word);
    else if (word === '*') words.splice(-1, 0, word);
  }
  return words;
}

/** A longer list of reached nodes is not kept for the next message. */
const MAX_RETAINED_NODES = 1024;
const DOT = 0x2e;
const HASH_SEED = randomInt(2 ** 30);

/** Small enough to be an immediate integer, so that looking a word up allocates nothing. */
function hashWord(text: string, start: number, end: number): number {
  let hash = HASH_SEED;
  for (let index = start; index < end; index++)
    hash = Math.imul(hash ^ (hash >>> 15) ^ text.charCodeAt(index), 0x9e3779b1);
  return hash >>> 2;
}

class TrieNode {
  readonly parent: TrieNode | undefined;
  readonly word: string;
  readonly isHash: boolean;
  /** By the hash of their words. */
  literals: Map<number, TrieNode[]> | undefined = undefined;
  star: TrieNode | undefined = undefined;
  hash: TrieNode | undefined = undefined;
  bindings: Set<Binding> | undefined = undefined;
  lastStep = 0;
  /** The last message for which `bindings` were found. */
  lastMatch = 0;

  constructor(parent: TrieNode | undefined, word: string) {
    this.parent = parent;
    this.word = word;
    this.isHash = word === '#';
  }

  get isEmpty(): boolean {
    return !this.bindings?.size && !this.literals?.size && !this.star && !this.hash;
  }

  getOrCreateChild(word: string): TrieNode {
    if (word === '*') return (this.star ??= new TrieNode(this, word));
    if (word === '#') return (this.hash ??= new TrieNode(this, word));
    const existing = this.findLiteralChild(word, 0, word.length);
    if (existing) return existing;
    const child = new TrieNode(this, word);
    this.changeLiterals(word, (others) => [...others, child]);
    return child;
  }

  /** The child for the word that lies in `key` from `start` to `end`. */
  findLiteralChild(key: string, start: number, end: number): TrieNode | undefined {
    const candidates = this.literals?.get(hashWord(key, start, end));
    return candidates?.find(({ word }) => word.length === end - start && key.startsWith(word, start));
  }

  removeChild(word: string): void {
    if (word === '*') this.star = undefined;
    else if (word === '#') this.hash = undefined;
    else this.changeLiterals(word, (all) => all.filter((child) => child.word !== word));
  }

  private changeLiterals(word: string, change: (withSameHash: TrieNode[]) => TrieNode[]): void {
    const literals = (this.literals ??= new Map<number, TrieNode[]>());
    const hash = hashWord(word, 0, word.length);
    const children = change(literals.get(hash) ?? []);
    if (children.length > 0) literals.set(hash, children);
    else literals.delete(hash);
  }
}

/** Walks all paths of a trie of patterns at once, so that any number of `#` costs no backtracking. */
export class TopicRouter implements Router {
  readonly readsMessage = false;
  private readonly root = new TrieNode(undefined, '');
  /** The nodes of each step of a match, one step after another. */
  private readonly reached: TrieNode[] = [];
  private reachedCount = 0;
  private step = 0;
  private matchCount = 0;

  add(binding: Binding): void {
    (this.getOrCreateNode(binding).bindings ??= new Set()).add(binding);
  }

  remove(binding: Binding): void {
    let node = this.getOrCreateNode(binding);
    node.bindings!.delete(binding);
    for (; node.parent && node.isEmpty; node = node.parent) node.parent.removeChild(node.word);
  }

  match(routingKeys: readonly string[], _message: Message, found: Binding[]): void {
    this.matchCount++;
    try {
      for (const key of routingKeys) this.matchKey(key, found);
    } finally {
      if (this.reached.length > MAX_RETAINED_NODES) this.reached.length = 0;
    }
  }

  private matchKey(key: string, found: Binding[]): void {
    const { reached } = this;
    let first = 0;
    this.reachedCount = 0;
    this.step++;
    this.visitNode(this.root);
    for (let start = 0, end = 0; start <= key.length && key !== ''; start = ++end) {
      while (end < key.length && key.charCodeAt(end) !== DOT) end++;
      const last = this.reachedCount;
      routingBudget.consumeSteps(last - first + 1);
      this.step++;
      for (; first < last; first++) {
        const node = reached[first];
        if (node.isHash) this.visitNode(node);
        if (node.literals) this.visitNode(node.findLiteralChild(key, start, end));
        this.visitNode(node.star);
      }
    }
    for (; first < this.reachedCount; first++) {
      const node = reached[first];
      if (!node.bindings || node.lastMatch === this.matchCount) continue;
      node.lastMatch = this.matchCount;
      for (const binding of node.bindings) found.push(binding);
    }
  }

  /** A `#` may stand for no word, so reaching a node reaches the `#` below it too. */
  private visitNode(start: TrieNode | undefined): void {
    for (let node = start; node && node.lastStep !== this.step; node = node.hash) {
      node.lastStep = this.step;
      this.reached[this.reachedCount++] = node;
    }
  }

  private getOrCreateNode(binding: Binding): TrieNode {
    return parsePattern(binding.definition.routingKey).reduce((node, word) => node.getOrCreateChild(word), this.root);
  }
}
