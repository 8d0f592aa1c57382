import type { ComponentChildren } from 'preact';
import { formatCount, formatValue } from '../format.ts';
import { Icon, type IconName } from './icon.tsx';

export type Tone = 'neutral' | 'accent' | 'blue' | 'violet' | 'warning' | 'danger';
type ToneProps = { tone?: Tone; children: ComponentChildren };

export function Badge({ tone = 'neutral', title, children }: ToneProps & { title?: string }) {
  return (
    <span class={`badge tone-${tone}`} title={title}>
      {children}
    </span>
  );
}

export function Status({ tone = 'neutral', children }: ToneProps) {
  return <span class={`status tone-${tone}`}>{children}</span>;
}

export function Banner({
  tone = 'danger',
  icon = 'alert',
  action,
  children,
}: ToneProps & { icon?: IconName; action?: ComponentChildren }) {
  return (
    <div class={`banner tone-${tone}`} role={tone === 'danger' ? 'alert' : 'status'}>
      <Icon name={icon} />
      <div>{children}</div>
      {action}
    </div>
  );
}

type EmptyProps = { icon: IconName; title: string; action?: ComponentChildren; children: ComponentChildren };

export function EmptyState({ icon, title, action, children }: EmptyProps) {
  return (
    <div class="empty">
      <Icon name={icon} size={22} />
      <strong>{title}</strong>
      <p>{children}</p>
      {action}
    </div>
  );
}

export function Meter({ label, fraction, tone = 'accent' }: { label: string; fraction: number; tone?: Tone }) {
  const percent = Math.round(100 * Math.min(fraction || 0, 1));
  return (
    <div class={`meter tone-${tone}`} role="progressbar" aria-label={label} aria-valuenow={percent}>
      <div style={{ width: `${percent}%` }} />
    </div>
  );
}

export function EmptyValue() {
  return <span class="zero">–</span>;
}

export function RoutingKey({ value }: { value: string }) {
  return value === '' ? <span class="zero">(empty)</span> : <code>{value}</code>;
}

/** Zero is dimmed, so that non-zero rows stand out. */
export function Count({ value = 0, format = formatCount }: { value?: number; format?: (value: number) => string }) {
  return <span class={value === 0 ? 'zero' : undefined}>{format(value)}</span>;
}

const isTable = (value: unknown): value is object =>
  typeof value === 'object' && value !== null && !Array.isArray(value) && Object.keys(value).length > 0;

/** Arguments, headers or a policy's definition, a key on each line. */
export function KeyValueList({ items }: { items: object | undefined }) {
  const entries = Object.entries(items ?? {});
  if (entries.length === 0) return <EmptyValue />;
  return (
    <ul class="pairs">
      {entries.map(([key, value]) => (
        <li>
          <code>
            <span class="muted">{key}:</span> {!isTable(value) && formatValue(value)}
          </code>
          {isTable(value) && <KeyValueList items={value} />}
        </li>
      ))}
    </ul>
  );
}

/** Labelled values. One that is undefined or false is left out. */
export function DescriptionList({ items }: { items: Record<string, ComponentChildren> }) {
  const entries = Object.entries(items).filter(([, value]) => value !== undefined && value !== false);
  return (
    <dl class="facts">
      {entries.map(([label, value]) => (
        <>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </>
      ))}
    </dl>
  );
}

export function Stat({
  label,
  note,
  tone,
  children,
}: {
  label: string;
  note?: ComponentChildren;
  tone?: Tone;
  children: ComponentChildren;
}) {
  return (
    <div class="card stat">
      <dt>{label}</dt>
      <dd class={tone ? `stat-value tone-${tone}` : 'stat-value'}>{children}</dd>
      {note && <dd class="stat-note">{note}</dd>}
    </div>
  );
}

export function Tags({ items }: { items: readonly string[] }) {
  if (items.length === 0) return <EmptyValue />;
  return (
    <span class="badges">
      {items.map((tag) => (
        <Badge key={tag}>{tag}</Badge>
      ))}
    </span>
  );
}
