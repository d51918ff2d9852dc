/* Handle the events and the signals that came while a thread was in the core. */
#include "guard.h"

#include "event.h"

__thread struct guard guard;

/* If there are more sources than places, the last place counts for all the rest. */
void guard_miss(struct source *source)
{
    unsigned place = 0;

    if (source_is_bound(source) && !load_relaxed(source->bindings))
        return;
    while (place < guard.missed_count && place < MISSED_SOURCES - 1 && guard.missed[place].source != source)
        place++;
    if (place == guard.missed_count)
        guard.missed[fetch_add(guard.missed_count, 1)].source = source;
    fetch_add(guard.missed[place].events, 1);
}

void guard_count_missed(void)
{
    for (unsigned count; (count = load_relaxed(guard.missed_count));) {
        struct missed *last = &guard.missed[count - 1];
        struct source *source = last->source;

        store_release(guard.missed_count, count - 1);
        for (uint64_t events = __atomic_exchange_n(&last->events, 0, __ATOMIC_SEQ_CST); events; events--)
            event_write(guard_thread(), &(struct event){source, .wanted = ALL_CHANNELS});
    }
}

void guard_release_signals(void)
{
    uint64_t mask = guard.mask;

    guard.holds_signals = false;
    SYSCALL(rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof mask);
}
