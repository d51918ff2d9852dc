// What content.py and its neighbours give the scripts. Times are in ns from the start of their trace.

type ByMeasure = Record<string, Float64Array>;
type Kind = "span" | "function" | "syscall" | "python" | "native" | "kernel" | "other";

interface Measure {
  key: string;
  label: string;
  isTime: boolean;
  isSampled: boolean;
}

/** Nodes are in the order of a walk, so parents come first. The root is 0. */
interface TreeData {
  parent: Float64Array;
  /** The parent, or the Python frame that called by way of the interpreter. */
  caller: Float64Array;
  /** 1 for a frame of the interpreter or the C library. */
  isRuntime: Float64Array;
  frame: Float64Array;
  names: string[];
  kinds: Kind[];
  /** By frame, as names and kinds are. A frame that is not a call comes from a sample. */
  isCall: boolean[];
  own: ByMeasure;
  inexact: ByMeasure;
  /** In a comparison, the old trace's self counts. */
  before: ByMeasure | null;
}

/** What a lane counted between two times. A tag is a state, a node of the tree, or a line. */
interface Intervals {
  lane: Float64Array;
  tag: Float64Array;
  begin: Float64Array;
  length: Float64Array;
  calls: Float64Array;
  amounts: ByMeasure;
  inexact: ByMeasure;
}

/** Single spans and calls, in the order of their beginning. */
interface Slices {
  lane: Float64Array;
  name: Float64Array;
  kind: Float64Array;
  fields: Float64Array;
  task: Float64Array;
  depth: Float64Array;
  begin: Float64Array;
  length: Float64Array;
  unfinished: Float64Array;
  /** 1 for a call within another of its name. */
  isNested: Float64Array;
  total: ByMeasure;
  own: ByMeasure;
  /** What `caused` adds to the total. */
  more: ByMeasure;
  /** 0 is exact, 1 is inexact, 2 was not counted, and 3 is exact except for `caused`. */
  status: ByMeasure;
  waits: Record<string, Float64Array>;
  hasInexactWaits: Float64Array;
  /** A bit for each of `Data.reasons` that applies to any of the slice's figures. */
  reasons: Float64Array;
  names: string[];
  fieldLists: string[][];
  dropped: number;
}

interface LaneData {
  kind: "thread" | "cpu";
  number: number;
  name: string;
}

interface Trace {
  host: string;
  label: string;
  start: string;
  /** The start in ns since the epoch, which is too large for a number. */
  epoch: string;
  length: number;
  lanes: LaneData[];
  rates: Intervals;
  /** For each measure and lane, when its readings begin and end. Both are 0 for a lane that has none. */
  readings: Record<string, { first: Float64Array; last: Float64Array }>;
  states: Intervals;
  stacks: Intervals;
  lines: Intervals | null;
  slices: Slices;
}

interface Column {
  group: string;
  heading: string;
  unit: "text" | "count" | "time" | "ratio" | "percent";
  values: (string | number | null)[];
  /** By row, a bit for each of the reasons. */
  marks: Record<number, number>;
  measure: string | null;
  isChange: boolean;
}

interface TableData {
  title: string;
  caption: string;
  holds: "calls" | "samples" | "threads" | "other";
  /** The only measure for which the table is shown. */
  measure: string | null;
  columns: Column[];
}

interface Data {
  by: string;
  measures: Measure[];
  tree: TreeData;
  traces: Trace[];
  tables: TableData[];
  /** How many rows --top left out. */
  hiddenRows: number;
  lines: { name: string; function: string }[];
  reasons: string[];
  /** What to record, for a part of the page that is empty. */
  advice: { timeline: string; flame: string; table: string };
}

/** The time and the threads that the reader has selected. */
interface Scope {
  trace: Trace;
  from: number;
  to: number;
  /** 1 for each lane that counts. */
  lanes: Uint8Array;
  hasThreads: boolean;
  isNarrowed: boolean;
}

/** By tag or by lane. */
interface Sums {
  amounts: Float64Array;
  /** With the bits INEXACT and ESTIMATED. */
  marks: Uint8Array;
}
