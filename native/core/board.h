/* Find the plans that recorders have posted.
 *
 * A board is a folder with one plan file for each run. control/board.py writes boards, and control/home.py chooses
 * their paths. There are two "standing" boards that every process knows: the user's own, and root's public one. A
 * single recording has a board of its own, which the environment names.
 *
 * Each board has a file called `page` with a generation number, which changes whenever a plan does. So an event only
 * compares one number for each standing board, and the plans are read only after a change.
 *
 * All functions except boards_moved need the tracer's lock.
 */
#pragma once
#include "plan.h"

#define MAX_BOARDS 32

#define WATCHES 3 /* One for the word that fork wipes, and one for the page of each standing board. */

/* The words that each event compares. They are never unmapped, so any thread may read them at any time. The board of a
 * single recording is not watched: its plan never changes, and its streams and its ledger show when it has ended. */
extern struct watch {
    const uint64_t *word;
    uint64_t seen;
} watches[WATCHES];

static always_inline uint64_t watch_change(int index)
{
    return load_relaxed(*load_acquire(watches[index].word)) ^ load_acquire(watches[index].seen);
}

/* Whether a generation has changed since the boards were read, or the process has forked. */
static always_inline bool boards_moved(void)
{
    return watch_change(0) | watch_change(1) | watch_change(2);
}

/* Make boards_moved return true also while this word is not 1. Call this once, before anything else here. */
void boards_watch_word(const uint64_t *word);

/* Choose the boards to read. `places` has the boards of single recordings, one on each line. `home` is the value of
 * PMUTRACE_HOME. Either may be NULL. */
void boards_choose(const char *places, const char *home);

/* Whether a board's page has appeared, gone or been replaced, or the process has changed its user. */
bool boards_were_replaced(void);

/* Call `on_plan` for each plan. It may take the plan over. Returns a temporary error if there was one, or else 0. */
int boards_read(int (*on_plan)(struct plan *plan, int parse_error));

/* Call this once the plans have taken effect. */
void boards_mark_read(void);

/* Whether a negative errno is temporary, so that it is worth trying again later. */
bool is_temporary_error(int error);
