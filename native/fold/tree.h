/* The call tree, which keeps its heaviest nodes when it is full. */
#pragma once
#include "fold.h"

/* The parent's child for a row. If the tree is too deep there, the parent itself.
 * This may free any node except `parent`, the nodes of frames, and their ancestors. */
Node *node_of(Fold *, Node *parent, Row *);
void tree_finish(Fold *);
