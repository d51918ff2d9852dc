/* Add nodes to the call tree, and prune it when it is full. */
#include "tree.h"
#include "map.h"
#include "memory.h"
#include "rows.h"
#include "timeline.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_NODES = 100000, MAX_TREE_DEPTH = 256, MAX_SAMPLE_DEPTH = 1024 };
/* While it grows the tree has more room than in the result, since a light node may still become heavy. */
enum { MOST_NODES = 10 * MAX_NODES, MOST_BYTES = 128 << 20 };

typedef struct {
    double share;
    size_t index;
} Rank;

static size_t node_size(const Fold *fold)
{
    return sizeof(Node) + fold->width * sizeof(uint64_t);
}

/* No node weighs more than its parent, which is older. So a parent always comes first. */
static int heavier_first(const void *left, const void *right)
{
    const Rank *a = left, *b = right;
    return a->share != b->share ? (a->share < b->share) - (a->share > b->share) : a->index < b->index ? -1 : 1;
}

/* A node's weight is its largest share of any measure, counting all nodes below it. */
static void weigh(Fold *fold, Node **nodes, Rank *ranks, size_t count)
{
    double *sums = allocate(fold, count * sizeof *sums);
    for (int m = TIME; m < fold->measures; m++) {
        for (size_t at = 0; at < count; at++)
            sums[at] = nodes[at]->own[m];
        for (size_t at = count; --at;)
            sums[nodes[at]->parent->index] += sums[at];
        for (size_t at = 0; sums[0] && at < count; at++)
            ranks[at].share = Py_MAX(ranks[at].share, sums[at] / sums[0]);
    }
    release(fold, sums);
}

static void pin(Rank *ranks, const Node *node)
{
    for (; node && ranks[node->index].share != INFINITY; node = node->parent)
        ranks[node->index].share = INFINITY;
}

static Node *node_new(Fold *fold, Node *parent, Row *row)
{
    Node *node = allocate(fold, node_size(fold));
    *node = (Node){.parent = parent, .row = row, .index = ++fold->node_count, .depth = parent->depth + 1};
    *fold->nodes_end = node;
    fold->nodes_end = &node->next;
    map_put(fold, &fold->nodes_by_row, parent->index, row->index, node);
    return node;
}

/* Choose the `wanted` heaviest nodes. If `busy` is not NULL, keep that node and the nodes of all frames too. */
static bool *choose(Fold *fold, Node **nodes, size_t count, size_t wanted, const Node *busy)
{
    Rank *ranks = allocate(fold, count * sizeof *ranks);
    bool *is_kept = allocate(fold, count);
    for (size_t at = 0; at < count; at++)
        ranks[at].index = at;
    weigh(fold, nodes, ranks, count);
    pin(ranks, fold->other_node);
    pin(ranks, busy);
    for (const Frame *frame = busy ? fold->all_frames : NULL; frame; frame = frame->next_made)
        pin(ranks, frame->node);
    qsort(ranks, count, sizeof *ranks, heavier_first);
    for (size_t at = 0; at < count && (at <= wanted || ranks[at].share == INFINITY); at++)
        is_kept[ranks[at].index] = true;
    release(fold, ranks);
    return is_kept;
}

/* The node that takes the counts of a node that is dropped. */
static Node *receiver_of(const Fold *fold, const Node *node)
{
    return node->parent == fold->root ? fold->other_node : node->parent;
}

static void move_counts(const Fold *fold, const Node *node)
{
    Node *receiver = receiver_of(fold, node);
    receiver->inexact |= node->inexact;
    receiver->calls += node->row->kind == SAMPLE_ROW ? node->calls : 0;
    for (int m = TIME; m < fold->measures; m++) {
        receiver->own[m] += node->own[m];
        receiver->inexact |= node->own[m] ? BIT(m) : 0;
    }
}

static void relink(Fold *fold, Node **nodes, size_t count, const bool *is_kept)
{
    Map *map = &fold->nodes_by_row;
    memset(map->entries, 0, map->size * sizeof(Entry));
    map->used = fold->node_count = 0;
    fold->root->last_child = NULL;
    fold->nodes_end = &fold->root->next;
    for (size_t at = 1; at < count; at++) {
        Node *node = nodes[at];
        if (!is_kept[at]) {
            release(fold, node);
            continue;
        }
        node->index = ++fold->node_count;
        node->last_child = NULL;
        *fold->nodes_end = node;
        fold->nodes_end = &node->next;
        map_put(fold, map, node->parent->index, node->row->index, node);
    }
    *fold->nodes_end = NULL;
}

static void prune(Fold *fold, size_t wanted, const Node *busy)
{
    static const char other[] = "(other stacks)";
    if (!fold->other_node)
        fold->other_node = node_new(fold, fold->root, row_of(fold, SAMPLE_ROW, TEXT_FORMAT, other, sizeof other - 1));
    size_t count = fold->node_count + 1;
    Node **nodes = allocate(fold, count * sizeof *nodes);
    size_t *new_index = allocate(fold, count * sizeof *new_index);
    for (Node *node = fold->root; node; node = node->next)
        nodes[node->index] = node;
    bool *is_kept = choose(fold, nodes, count, wanted, busy);
    for (size_t at = count; --at;)
        if (!is_kept[at])
            move_counts(fold, nodes[at]);
    for (size_t at = 1, kept = 0; at < count; at++)
        if (is_kept[at])
            new_index[at] = ++kept;
    for (size_t at = 1; at < count; at++)
        if (!is_kept[at])
            new_index[at] = new_index[receiver_of(fold, nodes[at])->index];
    timeline_renumber(fold, new_index);
    relink(fold, nodes, count, is_kept);
    fold->nodes_kept = fold->node_count;
    fold->tree_cuts |= TOO_WIDE;
    release(fold, nodes);
    release(fold, is_kept);
    release(fold, new_index);
}

static void make_room(Fold *fold, const Node *busy)
{
    size_t room = Py_MIN((size_t)MOST_NODES, MOST_BYTES / node_size(fold));
    if (fold->node_count >= Py_MAX(room, 2 * fold->nodes_kept))
        prune(fold, room / 2, busy);
}

Node *node_of(Fold *fold, Node *parent, Row *row)
{
    if (!fold->wants_tree || !row)
        return parent;
    if (parent->last_child && parent->last_child->row == row)
        return parent->last_child;
    Node *node = map_get(&fold->nodes_by_row, parent->index, row->index);
    if (!node && parent->depth >= (row->kind == SAMPLE_ROW ? MAX_SAMPLE_DEPTH : MAX_TREE_DEPTH)) {
        fold->tree_cuts |= TOO_DEEP;
        return parent;
    }
    if (!node) {
        make_room(fold, parent);
        node = node_new(fold, parent, row);
    }
    return parent->last_child = node;
}

void tree_finish(Fold *fold)
{
    if (fold->node_count > MAX_NODES)
        prune(fold, MAX_NODES, NULL);
}
