import { execFileSync } from 'node:child_process';
import { readFile } from 'node:fs/promises';
import { type Browser, chromium, type Locator, type Page } from 'playwright-core';
import { suite } from 'uvu';
import * as assert from 'uvu/assert';
import type { Clients } from '../support/clients.ts';

/** Chromium itself logs each failed request, such as a 401 for a wrong password, and each failed WebSocket. */
const NETWORK_ERROR_PATTERN =
  /^Failed to load resource: (net::|.* status of 40[014])|^WebSocket connection to .* failed/;

/** Page object for the console. Locates elements by role, label and visible text. */
export class ConsoleTab {
  readonly page: Page;
  readonly origin: string;
  /** Uncaught exceptions, console output, content security policy violations and cross-origin requests. */
  readonly errors: string[] = [];

  constructor(page: Page, origin: string) {
    this.page = page;
    this.origin = origin;
    page.setDefaultTimeout(20_000);
    page.on('pageerror', (error) => this.errors.push(String(error.stack)));
    page.on('console', (line) => NETWORK_ERROR_PATTERN.test(line.text()) || this.errors.push(line.text()));
    page.on('request', (request) => new URL(request.url()).origin !== origin && this.errors.push(request.url()));
  }

  get dialog() {
    return this.page.getByRole('dialog');
  }

  async navigateTo(address: string) {
    await this.page.goto(`${this.origin}/#/${address}`);
  }

  async signIn(username = 'guest', password = 'guest') {
    await this.fillFields({ Username: username, Password: password }, this.page);
    await this.clickButton('Sign in');
  }

  get menu() {
    return this.page.getByRole('navigation', { name: 'Main' });
  }

  getButton(name: string, container: Page | Locator = this.page) {
    return container.getByRole('button', { name, exact: true });
  }

  clickButton(name: string, container?: Page | Locator) {
    return this.getButton(name, container).click();
  }

  clickLink(name: string | RegExp, container: Page | Locator = this.page.getByRole('main')) {
    return container.getByRole('link', { name, exact: true }).click();
  }

  /** Clicks the button `name` and returns the bytes of the downloaded file. */
  async downloadFile(name: string) {
    const [file] = await Promise.all([this.page.waitForEvent('download'), this.clickButton(name)]);
    return readFile(await file.path());
  }

  /** Sets fields by their labels. */
  async fillFields(fields: Record<string, string | boolean>, container: Page | Locator = this.dialog) {
    for (const [label, value] of Object.entries(fields)) {
      const field = container.getByLabel(label, { exact: true });
      if (typeof value === 'boolean') await field.setChecked(value);
      else if ((await field.evaluate((element) => element.tagName)) === 'SELECT') await field.selectOption(value);
      else await field.fill(value);
    }
  }

  /** Fills in the open dialog, submits it and waits until it has closed. */
  async submitDialog(label: string, fields: Record<string, string | boolean> = {}) {
    await this.fillFields(fields);
    await this.clickButton(label, this.dialog);
    await this.dialog.waitFor({ state: 'detached' });
  }

  waitForText(text: string | RegExp, container: Page | Locator = this.page) {
    return container.getByText(text).first().waitFor();
  }

  getRows(table: string) {
    return this.page.getByRole('table', { name: table, exact: true }).locator('tbody tr');
  }

  /** Waits until `table` has exactly one row per entry of `texts`, each matching its entry. */
  async waitForRows(table: string, texts: (string | RegExp)[]) {
    const rows = this.getRows(table);
    for (const [index, text] of texts.entries()) await rows.nth(index).filter({ hasText: text }).waitFor();
    await rows.nth(texts.length).waitFor({ state: 'detached' });
  }

  /** Waits until the stat card labelled `label` shows `value`. */
  waitForStat(label: string, value: string) {
    const stat = this.page.locator('.stat', { has: this.page.getByText(label, { exact: true }) });
    return stat.getByText(value, { exact: true }).waitFor();
  }

  /** `to` may appear only once the drag has begun. */
  async drag(from: Locator, to: Locator) {
    const { x, y, width, height } = (await from.boundingBox())!;
    await from.hover();
    await this.page.mouse.down();
    await this.page.mouse.move(x + width / 2 + 20, y + height / 2 + 20);
    await to.hover();
    await this.page.mouse.up();
  }
}

let browser: Browser;

/** A suite whose tests share one Chromium. */
export function createBrowserSuite(title: string) {
  const test = suite(title);
  test.before(async () => {
    const executablePath = execFileSync('sh', ['-c', 'command -v chromium'], { encoding: 'utf8' }).trim();
    browser = await chromium.launch({ executablePath });
  });
  test.after(() => browser.close());
  return test;
}

/** Opens the console at an address, not yet signed in. */
export async function withTab(broker: Clients, address: string, callback: (tab: ConsoleTab) => Promise<unknown>) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, reducedMotion: 'reduce' });
  const tab = new ConsoleTab(page, broker.httpUrl);
  try {
    await tab.navigateTo(address);
    await callback(tab);
    assert.equal(tab.errors, []);
  } catch (error) {
    console.error(`The page showed:\n${await page.locator('body').innerText()}\n${tab.errors.join('\n')}`);
    throw error;
  } finally {
    await page.close();
  }
}

/** Opens the console at an address, signed in as guest. */
export function withConsole(broker: Clients, address: string, callback: (tab: ConsoleTab) => Promise<unknown>) {
  return withTab(broker, address, async (tab) => {
    await tab.signIn();
    await tab.waitForText(/^Live$/);
    await callback(tab);
  });
}
