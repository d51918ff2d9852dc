/* A table with one slot for each open block that counts bytecodes. */
#include "slots.h"

struct slot open_slots[SLOTS];
_Thread_local bool is_paused;
static atomic_int used; /* All slots from this one on are free. */

struct slot *slot_take(uint64_t owner, uint64_t after)
{
    for (int i = 0; i < SLOTS; i++) {
        struct slot *slot = &open_slots[i];

        if (slot->owner)
            continue;
        slot->own = slot->others = 0;
        slot->is_spoiled = false;
        slot->after = after;
        slot->owner = owner;
        if (used <= i)
            used = i + 1;
        return slot;
    }
    return NULL;
}

void slot_free(struct slot *slot)
{
    slot->owner = 0;
    while (used && !open_slots[used - 1].owner)
        used--;
}

void slots_count(void)
{
    if (is_paused)
        return;
    uint64_t thread = PyThreadState_GetID(PyThreadState_Get());

    for (struct slot *slot = open_slots, *end = open_slots + used; slot < end; slot++) {
        if (thread == slot->owner) /* It has one writer, so it needs no locked instruction. */
            atomic_store_explicit(&slot->own, slot->own + 1, memory_order_relaxed);
        else if (slot_follows(slot, thread))
            slot->others++;
    }
}
