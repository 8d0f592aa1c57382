/** Two heartbeat intervals without input, in timer ticks of half an interval. */
const MAX_IDLE_TICKS = 4;

export interface HeartbeatTarget {
  readonly bytesReceived: number;
  /** Ticks do not count as idle while reads are paused. */
  readonly isPaused: boolean;
  sendHeartbeat(): void;
  onHeartbeatTimeout(): void;
}

export function startHeartbeat(seconds: number, target: HeartbeatTarget): NodeJS.Timeout {
  let lastBytesReceived = 0;
  let idleTickCount = 0;
  return setInterval(() => {
    idleTickCount = target.bytesReceived === lastBytesReceived && !target.isPaused ? idleTickCount + 1 : 0;
    lastBytesReceived = target.bytesReceived;
    if (idleTickCount > MAX_IDLE_TICKS) target.onHeartbeatTimeout();
    else target.sendHeartbeat();
  }, seconds * 500);
}
