// A layered graph layout: puts nodes in columns, and routes edges so that none passes behind a node.

/** @import { GraphNode } from "../types.d.ts" */
/** @typedef {{ from: string, to: string }} Edge */
/**
 * A node, or a dummy node for an edge that crosses a column.
 * @typedef {{ node?: GraphNode, x: number, y: number, height: number, sources: Vertex[], isAtBottom: boolean }} Vertex
 */

export const NODE_WIDTH = 208;
const NODE_HEIGHT = 84;
const DUMMY_NODE_HEIGHT = 4;
/** The vertical distance between the end points (ports) of the edges that enter one node. */
const PORT_HEIGHT = 28;
const LABEL_WIDTH = 100;
const COLUMN_GAP = 160;
const ROW_GAP = 24;
const MARGIN = 12;
const NODE_KINDS_BY_COLUMN = ["ingress", "operation", "egress", "deadLetterQueue"];

/** @param {Vertex} vertex */
const getCenterY = (vertex) => vertex.y + vertex.height / 2;

/** The barycenter of the vertex's sources, by which a column is sorted. @param {Vertex} vertex */
const getMeanSourceY = ({ sources }) =>
  sources.length > 0 ? sources.reduce((sum, source) => sum + getCenterY(source), 0) / sources.length : Number.MAX_VALUE;

/** @param {Vertex[]} column */
const getColumnHeight = (column) => column.reduce((sum, vertex) => sum + vertex.height + ROW_GAP, -ROW_GAP);

/** @param {Vertex[]} route The edge's source node, its dummy nodes and its target node. */
function buildEdgePath(route) {
  let [path, x, y] = ["", 0, 0];
  for (const [index, vertex] of route.entries()) {
    const source = route[index - 1];
    if (!source) {
      [x, y] = [vertex.x + NODE_WIDTH, getCenterY(vertex)];
      path = `M${x} ${y}`;
      continue;
    }
    const portY = getCenterY(vertex) + (vertex.sources.indexOf(source) - (vertex.sources.length - 1) / 2) * PORT_HEIGHT;
    const labelStartX = vertex.x - LABEL_WIDTH;
    const controlPointX = (x + labelStartX) / 2;
    x = vertex.node ? vertex.x : vertex.x + NODE_WIDTH;
    path += `C${controlPointX} ${y} ${controlPointX} ${portY} ${labelStartX} ${portY}H${x}`;
    y = portY;
  }
  return { path, x, y };
}

/** @template {Edge} E @param {GraphNode[]} nodes @param {E[]} edges */
export function computeLayout(nodes, edges) {
  /** @type {Vertex[][]} */
  const columns = NODE_KINDS_BY_COLUMN.map((kind) =>
    nodes
      .filter((node) => node.kind === kind)
      .map((node) => ({ node, x: 0, y: 0, height: NODE_HEIGHT, sources: [], isAtBottom: false })),
  ).filter((column) => column.length > 0);
  const positions = new Map(
    columns.flatMap((column, columnIndex) => column.map((vertex) => [vertex.node?.uid, { vertex, columnIndex }])),
  );

  const routes = edges.flatMap((edge) => {
    const [from, to] = [positions.get(edge.from), positions.get(edge.to)];
    if (!from || !to) return [];
    const route = [from.vertex];
    for (const column of columns.slice(from.columnIndex + 1, to.columnIndex)) {
      const dummyNode = {
        x: 0,
        y: 0,
        height: DUMMY_NODE_HEIGHT,
        sources: route.slice(-1),
        isAtBottom: to.vertex.node?.kind === "deadLetterQueue",
      };
      column.push(dummyNode);
      route.push(dummyNode);
    }
    to.vertex.sources.push(...route.slice(-1));
    to.vertex.height = Math.max(NODE_HEIGHT, (to.vertex.sources.length + 1) * PORT_HEIGHT);
    return { edge, route: [...route, to.vertex] };
  });

  const height = Math.max(...columns.map(getColumnHeight));
  for (const [columnIndex, column] of columns.entries()) {
    column.sort((a, b) => Number(a.isAtBottom) - Number(b.isAtBottom) || getMeanSourceY(a) - getMeanSourceY(b));
    let y = MARGIN + (height - getColumnHeight(column)) / 2;
    for (const vertex of column) {
      Object.assign(vertex, { x: MARGIN + columnIndex * (NODE_WIDTH + COLUMN_GAP), y });
      vertex.sources.sort((a, b) => a.y - b.y);
      y += vertex.height + ROW_GAP;
    }
  }
  return {
    width: columns.length * (NODE_WIDTH + COLUMN_GAP) - COLUMN_GAP + 2 * MARGIN,
    height: height + 2 * MARGIN,
    nodeBoxes: columns.flat().flatMap(({ node, x, y, height }) => (node ? { node, x, y, height } : [])),
    edgePaths: routes.map(({ edge, route }) => ({ edge, ...buildEdgePath(route) })),
  };
}
