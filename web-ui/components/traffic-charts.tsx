import type { History, MessageCounts, QueueMessageStats } from '../client/types.ts';
import { formatCount, formatRate } from '../format.ts';
import { Chart, SampledChart } from './chart.tsx';

const RATES = { title: 'Message rates', format: formatRate };
const PUBLISHED = { label: 'Published', tone: 'accent' } as const;
const DELIVERED = { label: 'Delivered', tone: 'blue' } as const;
const ACKED = { label: 'Acked', tone: 'violet' } as const;

const DEPTH = { title: 'Queued messages', format: formatCount };
const READY = { label: 'Ready', tone: 'warning' } as const;
const UNACKED = { label: 'Unacked', tone: 'blue' } as const;

export function RateChart({ stats }: { stats: Omit<QueueMessageStats, 'redeliver' | 'redeliver_details'> }) {
  const series = [
    { ...PUBLISHED, value: stats.publish_details.rate },
    { ...DELIVERED, value: stats.deliver_get_details.rate },
    { ...ACKED, value: stats.ack_details.rate },
  ];
  return <SampledChart {...RATES} series={series} />;
}

export function DepthChart({ counts }: { counts: MessageCounts }) {
  const series = [
    { ...READY, value: counts.messages_ready },
    { ...UNACKED, value: counts.messages_unacknowledged },
  ];
  return <SampledChart {...DEPTH} series={series} />;
}

/** The rate and depth charts, from the broker's `history`. */
export function TrafficHistory({ history, seconds }: { history: History; seconds: number }) {
  const timeRange = { seconds, times: history.time };
  const rates = [
    { ...PUBLISHED, values: history.publish },
    { ...DELIVERED, values: history.deliver },
    { ...ACKED, values: history.ack },
  ];
  const depths = [
    { ...READY, values: history.ready },
    { ...UNACKED, values: history.unacknowledged },
  ];
  return (
    <>
      <Chart {...timeRange} {...RATES} series={rates} />
      <Chart {...timeRange} {...DEPTH} series={depths} />
    </>
  );
}
