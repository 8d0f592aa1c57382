import { useLayoutEffect, useRef, useState } from 'preact/hooks';
import uPlot from 'uplot';
import { feed } from '../client/feed.ts';
import { formatByteRate, formatBytes, formatCompact } from '../format.ts';
import { theme } from '../theme.ts';
import type { Tone } from './display.tsx';
import { Card } from './page.tsx';

type Line = { label: string; tone: Tone };
type Format = (value: number) => string;
type ChartProps = {
  title: string;
  format: Format;
  seconds: number;
  /** Milliseconds since 1970, oldest first. */
  times: number[];
  series: (Line & { values: (number | null)[] })[];
};

const SAMPLED_SECONDS = 120;
const BINARY_STEPS = Array.from({ length: 51 }, (_, power) => 2 ** power);
const INTEGER_STEPS = Array.from({ length: 13 }, (_, power) => [1, 2, 5].map((step) => step * 10 ** power)).flat();
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300].map((seconds) => seconds * 1000);
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' });

/** A canvas cannot read the style sheet's variables, so an element resolves them. */
function resolveColour(host: HTMLElement, variable: string): string {
  host.style.color = `var(--${variable})`;
  return getComputedStyle(host).color;
}

function createPlotOptions(
  host: HTMLElement,
  { series, format, seconds }: ChartProps,
  onHover: (index?: number) => void,
): uPlot.Options {
  const axis = {
    stroke: resolveColour(host, 'muted'),
    font: `11px ${getComputedStyle(host).fontFamily}`,
    ticks: { show: false },
  };
  const inBytes = format === formatBytes || format === formatByteRate;
  return {
    width: host.clientWidth,
    height: host.clientHeight,
    ms: 1,
    padding: [10, 24, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false } },
    hooks: { setCursor: [(plot) => onHover(plot.cursor.idx ?? undefined)] },
    scales: {
      x: {
        range(plot) {
          const latest = plot.data[0][plot.data[0].length - 1] ?? Date.now();
          // A short history is stretched over the whole width.
          return [Math.min(Math.max(plot.data[0][0] ?? 0, latest - seconds * 1000), latest - 1000), latest];
        },
      },
      y: { range: (_plot, _min, max) => [0, Math.max(max * 1.15, 2)] },
    },
    axes: [
      {
        ...axis,
        size: 28,
        space: 96,
        incrs: TIME_STEPS,
        grid: { show: false },
        values: (_plot, times) => times.map((time) => timeFormat.format(time)),
      },
      {
        ...axis,
        size: inBytes ? 66 : 50,
        space: 32,
        incrs: inBytes ? BINARY_STEPS : INTEGER_STEPS,
        grid: { stroke: resolveColour(host, 'line'), width: 1 },
        values: (_plot, values) => values.map(inBytes ? formatBytes : formatCompact),
      },
    ],
    series: [
      {},
      ...series.map(({ tone }) => {
        const stroke = resolveColour(host, tone);
        return { stroke, width: 1.75, fill: stroke.replace(')', ', 0.07)'), points: { show: false } };
      }),
    ],
  };
}

/** The legend gives the latest values, or those under the pointer. */
export function Chart(props: ChartProps) {
  const { title, format, seconds, times, series } = props;
  const host = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | undefined>(undefined);
  const [hovered, setHovered] = useState<number | undefined>();
  const colours = theme.value;

  useLayoutEffect(() => {
    const element = host.current!;
    const instance = new uPlot(createPlotOptions(element, props, setHovered), [[], ...series.map(() => [])], element);
    const resizeObserver = new ResizeObserver(() =>
      instance.setSize({ width: element.clientWidth, height: element.clientHeight }),
    );
    resizeObserver.observe(element);
    plot.current = instance;
    return () => {
      resizeObserver.disconnect();
      instance.destroy();
    };
  }, [colours, seconds]);
  useLayoutEffect(
    () => plot.current?.setData([times, ...series.map(({ values }) => values)]),
    [times, colours, seconds],
  );

  const legend = (
    <ul class="legend">
      {series.map(({ label, tone, values }) => (
        <li key={label}>
          <span class={`swatch tone-${tone}`} />
          {label} <b>{format(values.at(hovered ?? -1) ?? 0)}</b>
        </li>
      ))}
    </ul>
  );
  return (
    <Card title={title} actions={legend}>
      <div ref={host} class="chart" role="img" aria-label={`Chart: ${title}`} />
    </Card>
  );
}

type Sample = { time: number; values: (number | null)[] };

/** Charts values that have no history on the broker, from the moment that the page opens. */
export function SampledChart({
  title,
  format,
  series,
}: {
  title: string;
  format: Format;
  series: (Line & { value: number })[];
}) {
  const latest = useRef(series);
  latest.current = series;
  const [samples, setSamples] = useState<Sample[]>([]);

  useLayoutEffect(() => {
    function recordSample() {
      // While the feed is disconnected the values are null, which the chart renders as a gap.
      const isLive = feed.state.peek() === 'live' && !document.hidden;
      const values = latest.current.map(({ value }) => (isLive ? value : null));
      setSamples((previous) => [...previous.slice(-SAMPLED_SECONDS), { time: Date.now(), values }]);
    }
    recordSample();
    const timer = setInterval(recordSample, 1000);
    return () => clearInterval(timer);
  }, []);

  const sampled = series.map((line, index) => ({
    ...line,
    values: [...samples.map(({ values }) => values[index]), line.value],
  }));
  const times = [...samples.map(({ time }) => time), Date.now()];
  return <Chart title={title} format={format} seconds={SAMPLED_SECONDS} times={times} series={sampled} />;
}
