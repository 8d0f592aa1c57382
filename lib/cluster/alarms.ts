import type { Broker } from '../broker/broker.ts';
import type { ResourceAlarm } from '../runtime/resource-monitor.ts';
import type { Peers } from './transport/peers.ts';
import { ServiceSubstreams } from './transport/service-substreams.ts';

type AlarmReport = [node: string, alarms: readonly ResourceAlarm[]];

/**
 * A publish may be routed to any node, so an alarm on one blocks publishers on all. Returns the function that
 * broadcasts this node's alarms.
 */
export function shareAlarms(peers: Peers, broker: Broker): (localAlarms: readonly ResourceAlarm[]) => void {
  const { node: self } = peers.self;
  const alarmsByNode = new Map<string, readonly ResourceAlarm[]>();
  const substreams = new ServiceSubstreams<AlarmReport, never>(peers, 'alarms', {
    onMessage: (report) => handleReport(report),
    onResponse() {},
  });

  function applyAlarms(): void {
    const raised = [self, ...peers.nodes].flatMap((node) => alarmsByNode.get(node) ?? []);
    const alarms = [...new Set(raised)].sort();
    if (alarms.join() !== broker.alarms.join()) broker.setAlarms(alarms);
  }

  function handleReport([node, alarms]: AlarmReport): void {
    alarmsByNode.set(node, alarms);
    applyAlarms();
  }

  function broadcastAlarms(alarms: readonly ResourceAlarm[]): void {
    handleReport([self, alarms]);
    for (const node of peers.nodes) substreams.send(node, [self, alarms]);
  }

  peers.on('change', () => broadcastAlarms(alarmsByNode.get(self) ?? []));
  return broadcastAlarms;
}
