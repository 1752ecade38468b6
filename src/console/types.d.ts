// The parts of the API's responses that the console reads.

/** Bytes: a string if they are valid UTF-8, and Base64 otherwise. */
export type Data = string | { base64: string };

export interface Health {
  version: string;
  cluster: string;
  user: { name: string; role: "admin" | "viewer" };
}

export interface Counters {
  read: number;
  delivered: number;
  skipped: number;
  deadLettered: number;
}

export interface Job {
  jid: string;
  name: string;
  version: number;
  state: "RUNNING" | "RESTARTING" | "CANCELED" | "FAILED" | "FINISHED";
  since: string;
  error: string | null;
  errorDetail?: string;
  lag: number;
  lagSeconds: number | null;
  /** The number of events that retention deleted before the job read them. */
  missed: number;
  counters: Counters;
  contexts?: Counters;
  outbox?: Counters;
  retries?: Counters;
  partitions: { topic: string; partition: number; offset: number; end: number; lag: number }[];
  flows: { from: string; to: string; records: number }[];
  failures: { uid: string; stage: string; code: string; count: number }[];
}

export interface App {
  name: string;
  latestVersion: number | null;
  deployedVersion: number | null;
  previousVersion: number | null;
}

export interface AppDetail extends App {
  versions: { version: number; importedAt: string }[];
}

export interface GraphNode {
  uid: string;
  kind: "ingress" | "operation" | "egress" | "deadLetterQueue";
  type: string;
  name: string | null;
  target: string;
  enabled: boolean;
  hasSelector: boolean;
  hasTransformer: boolean;
}

export interface Graph {
  version: number;
  errorMode: string;
  nodes: GraphNode[];
  edges: { from: string; to: string }[];
}

export interface RecordCoordinates {
  topic: string;
  partition: number;
  offset: number;
}

export interface StoredEvent extends RecordCoordinates {
  key: Data | null;
  headers: [Data, Data | null][];
  raw: Data | null;
  decoded?: string;
  /** The byte offset of the JSON syntax error in `raw`, if any. */
  brokenAt: number | null;
}

/** An event in a tap sample: `value` is its JSON text, and `raw` its bytes if it is not JSON. */
export interface Content {
  value?: string;
  raw?: Data;
}

export interface Sample {
  source: RecordCoordinates | { correlationId: string; status: string };
  in: Content[];
  out: Content[];
  outcome: "passed" | "filtered" | "failed";
  error?: string;
}

export interface RecordFailure {
  stage: string;
  code: string;
  uid: string;
  script: string | null;
  message?: string;
}

export interface Cause extends RecordFailure {
  count: number;
  last: string;
}

export interface DeadLetterSummary {
  unresolved: number;
  replayed: number;
  discarded: number;
  causes: Cause[];
}

export interface DeadLetter extends RecordFailure, RecordCoordinates {
  id: string;
  time: string;
  version: number;
  replays: number;
}

export interface DeadLetterList {
  deadLetters: DeadLetter[];
  total: number;
  next: string | null;
}

export interface DeadLetterDetail extends DeadLetter, StoredEvent {
  /** The resolution status. */
  standing: "unresolved" | "delivered" | "filtered" | "failedAgain" | "discarded";
  isPointer: boolean;
  source: [number, string][];
}

export interface ResolutionCounts {
  selected: number;
  delivered: number;
  filtered: number;
  failedAgain: number;
  discarded: number;
  alreadyResolved: number;
  left: number;
  uncertain: number;
  causes: Cause[];
  leftBecause: { reason: string; count: number }[];
  outputs: { egress: string; raw: Data | null }[];
}

export interface Evaluation {
  results: string[];
  error: {
    in: "expression" | "event" | "evaluation";
    message: string;
    line: number | null;
    column: number | null;
  } | null;
}

export type Query = Record<string, string | number | boolean | null | undefined>;

export type Child = Node | string | false | null | undefined | Child[];

/** The arguments of a page. `signal` aborts when the user leaves the page. */
export interface PageContext {
  root: Element;
  query: URLSearchParams;
  isAdmin: boolean;
  signal: AbortSignal;
}
