/* Record the losses and the damage that a cursor finds. */
#include "stream.h"

#include <stdarg.h>

#define MAX_DAMAGE_PER_STREAM 100

void journal_free(Journal *journal)
{
    free(journal->losses), free(journal->damage);
}

/* Add an item to an array, and return it. The array's capacity is always its count, rounded up to a power of two.
 * Returns NULL if memory ran out. */
static void *append(void *array_pointer, size_t *count, size_t size)
{
    char *array;
    memcpy(&array, array_pointer, sizeof array);
    if ((*count & (*count - 1)) == 0 && !(array = realloc(array, (*count ? *count * 2 : 1) * size)))
        return NULL;
    memcpy(array_pointer, &array, sizeof array);
    return array + (*count)++ * size;
}

void note_damage(Stream *self, uint64_t offset, const char *format, ...)
{
    self->gaps++;
    if (self->damage_count > MAX_DAMAGE_PER_STREAM)
        return;
    Damage *damage = append(&self->journal->damage, &self->journal->damage_count, sizeof *damage);
    if (!damage)
        return;
    *damage = (Damage){self->index, self->file, offset, "more damage follows, which is not listed"};
    if (self->damage_count++ == MAX_DAMAGE_PER_STREAM)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(damage->cause, sizeof damage->cause, format, arguments);
    va_end(arguments);
}

void note_loss(Stream *self, uint64_t events, uint64_t packets, int64_t begin, int64_t end)
{
    Loss *loss =
        events || packets ? append(&self->journal->losses, &self->journal->loss_count, sizeof *loss) : NULL;
    if (loss)
        *loss = (Loss){self->index, self->file, events, packets, begin, end};
}
