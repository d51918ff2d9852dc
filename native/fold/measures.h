/* What the fold sums, and how it marks a sum as inexact.
 *
 * A *measure* is a time or a counter. Arrays of sums are indexed by measure, and a mask has a bit for each measure.
 */
#pragma once
#include "fold_listener.h"
#include <stddef.h>

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define BIT(index) (UINT64_C(1) << (index))

/* Only a whole call has an ELAPSED time, so the measures of a delta begin at TIME. */
enum { ELAPSED, TIME, FIRST_COUNTER, MAX_MEASURES = 64 };

/* These reasons follow those of fold_listener.h, and apply only to `caused`. */
enum { STILL_RUNNING = REASONS, UNLINKED };

/* Which measures are inexact, and why. */
typedef struct {
    uint64_t any;         /* the measures that are inexact for any reason */
    uint64_t of[REASONS]; /* the measures that are inexact for each reason */
} Marks;

/* What a thread or a CPU counted between two readings. */
typedef struct {
    int64_t begin, end;
    uint64_t counted; /* the measures that both readings had */
    Marks marks;
    uint64_t of[TIME + MAX_MEASURES];
} Delta;

static inline void mark(Marks *marks, int reason, uint64_t measures)
{
    marks->of[reason] |= measures;
    marks->any |= measures;
}

static inline void marks_merge(Marks *to, const Marks *from)
{
    if (unlikely(from->any)) {
        to->any |= from->any;
        for (int reason = 0; reason < REASONS; reason++)
            to->of[reason] |= from->of[reason];
    }
}

/* Time goes backwards only in a damaged trace. */
static inline uint64_t time_between(int64_t begin, int64_t end)
{
    return end > begin ? (uint64_t)end - (uint64_t)begin : 0;
}
