/* The boards: folders where recorders post plans. control/board.py writes them, and control/home.py names them.
 *
 * Each has a page with a generation, which changes after every posting. So an event compares one word for each board,
 * and the files are read only when one has moved. All but boards_moved need the tracer's lock.
 */
#pragma once
#include "plan.h"

#define MAX_BOARDS 32

#define WATCHES 3 /* The tracer's word, and the pages of the two standing boards. */

/* These words stay mapped for ever, so any thread may look at them at any time. The board of a single recording is
 * not watched: its one plan never changes, and its streams and its ledger say when it has ended. */
extern struct watch {
    const uint64_t *word;
    uint64_t seen;
} watches[WATCHES];

static always_inline uint64_t watch_change(int index)
{
    return load_relaxed(*load_acquire(watches[index].word)) ^ load_acquire(watches[index].seen);
}

static always_inline bool boards_moved(void)
{
    return watch_change(0) | watch_change(1) | watch_change(2);
}

/* Have boards_moved also say when this word is not 1. Call it once, first. */
void boards_watch_word(const uint64_t *word);

/* `places` has the boards of single recordings, one a line. `home` is PMUTRACE_HOME. Either may be NULL. */
void boards_choose(const char *places, const char *home);

/* Whether a page has appeared or gone, or the process has become another user. */
bool boards_were_replaced(void);

/* Offer each plan to `consider`, which may take it over. Returns the first error that may pass, or 0. */
int boards_read(int (*consider)(struct plan *plan, int parse_error));

/* Call this once the plans have taken effect. */
void boards_mark_read(void);

bool is_passing_error(int error);
