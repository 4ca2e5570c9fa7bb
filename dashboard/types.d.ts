// What the page is made of, and what it reads of the API. docs/openapi.yaml has every field.

interface View {
  tag: string;
  props: Record<string, unknown>;
  children: (View | string | null)[];
}
type Content = View | string | number | false | null | undefined | Content[];

/** Something that is read again and again. After a failure it keeps its last value. */
interface Polled<T> {
  value?: T;
  error?: Error;
}

type Tone = "good" | "busy" | "warn" | "bad" | "quiet";

interface FunctionStatus {
  /** `name.namespace`, which the page adds. */
  id: string;
  name: string;
  namespace: string;
  image?: string;
  envProcess?: string;
  envVars?: Record<string, string> | null;
  labels?: Record<string, string> | null;
  annotations?: Record<string, string> | null;
  secrets?: string[] | null;
  constraints?: string[] | null;
  limits?: Record<string, string> | null;
  requests?: Record<string, string> | null;
  readOnlyRootFilesystem?: boolean;
  replicas?: number;
  availableReplicas?: number;
  invocationCount?: number;
  createdAt?: string;
  condition?: string;
  problem?: string;
  isolation?: string;
  scaling?: { reason: string; message: string };
  attestation?: {
    simulated: boolean;
    product: string;
    measurement: string;
    hostData: string;
    verifiedAt: string;
    expiresAt: string;
  };
}

interface Traffic {
  calls: number;
  errors: number;
  rate: number;
  latencyMs: { p50: number; p90: number; p99: number } | null;
  series?: { calls: number[]; errors: number[]; p99Ms: (number | null)[] };
}

interface Edge extends Traffic {
  from: string | null;
  to: string;
  kind: string;
}

interface Live {
  since: string;
  stepSeconds: number;
  total: Traffic;
  functions: (Traffic & { function: string })[];
  edges: Edge[];
  transports: Record<string, number>;
  links: {
    zeroRttRefusals: Record<string, number>;
    replaysStopped: Record<string, number>;
    onFallback: number;
    packetsSent: number;
    packetsLost: number;
    roundTripMs: number | null;
  };
  savings: { baseline: string; connections: number; roundTrips: number; ms: number };
}

interface Hop {
  depth: number;
  function: string;
  kind: string;
  startMs: number;
  waitMs: number;
  durationMs: number;
  status: number;
  error: string | null;
  transport: string | null;
  coldStart: boolean;
}

interface Call {
  id: string;
  callId: string;
  time: string;
  function: string;
  status: number;
  failed: boolean;
  durationMs: number;
  hopCount: number;
  hops: Hop[];
  hopsLeftOut?: number;
}

interface AsyncCall {
  id: string;
  callId: string;
  function: string;
  state: string;
  attempts: number;
  bodyBytes: number;
  acceptedAt: string;
  finishedAt?: string;
  nextAttemptAt?: string;
  lastStatus?: number;
  lastError?: string;
  callback?: string;
  request?: { path: string; headers: Record<string, string[]> };
}

interface QueueStatus {
  function: string;
  queue: string;
  pending: number;
  running: number;
  dead: number;
  oldestSeconds: number;
}

interface LogLine {
  instance: string;
  timestamp: string;
  text: string;
}
