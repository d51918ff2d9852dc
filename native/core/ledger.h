/* The ledger: a small file in which the processes of a run leave counts and notes for the recorder.
 *
 * A process maps the ledger when it joins the run, and its forks inherit the mapping. After that, counting a loss or
 * leaving a note is just a store to memory. It needs no descriptor, path, permission or disk space. A file of zeros is
 * an empty ledger.
 */
#pragma once
#include "base/system.h"

#define LEDGER_NOTES 31
#define LEDGER_COUNTERS 47
#define NOTE_SIZE 496

struct ledger {
    uint64_t is_sealed;   /* The recorder sets this when the run ends. */
    uint64_t plan_serial; /* The serial number of the plan that the recorder posted last. */
    uint64_t unused[6];
    uint64_t lost; /* The padding gives these counts a cache line of their own. */
    uint64_t lost_notes;
    uint64_t skipped_calls; /* Calls whose hooks ran in a C or C++ program, but which were not to be recorded. */
    uint64_t also_unused[5];

    /* The tracer's own work in all threads. */
    uint64_t room_ns;                   /* The time that went into making room for events. */
    uint64_t left_out[LEDGER_COUNTERS]; /* By slot, what counters have counted while they were paused. */

    struct note {
        uint64_t hash;   /* The hash of the text. A process claims the note by storing this. */
        uint32_t length; /* This is stored last, and shows that the note is complete. */
        uint32_t error;  /* An errno whose message the recorder adds to the text, or 0. */
        char text[NOTE_SIZE];
    } notes[LEDGER_NOTES];
};

/* Map the ledger in an open file. Returns a negative errno on failure. */
int ledger_map(struct ledger **ledger, int fd);
void ledger_unmap(struct ledger *ledger);

/* Add a note to the run's summary. It appears once, however many processes add it. `error` is a negative errno, or
 * 0. */
void ledger_note(struct ledger *ledger, int error, const char *format, ...) __attribute__((format(printf, 3, 4)));

static inline bool ledger_is_sealed(const struct ledger *ledger)
{
    return __atomic_load_n(&ledger->is_sealed, __ATOMIC_SEQ_CST);
}

static inline void ledger_count_loss(struct ledger *ledger)
{
    if (!ledger_is_sealed(ledger))
        fetch_add(ledger->lost, 1);
}
