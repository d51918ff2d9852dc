/* Turn addresses into rows. */
#pragma once
#include "fold.h"

Row *row_of_address(Fold *, int64_t pid, uint64_t address, RowKind);
/* `ip` may be NULL. The result is valid until the next call. */
const Path *path_of(Fold *, int64_t pid, int64_t time, const Value *ip, const Value *chain);
