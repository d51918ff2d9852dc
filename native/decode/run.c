/* Find a run: many events of one flat class that follow each other in one stream. */
#include "cursor.h"

/* How far ahead of the current event the window is fetched into the processor's cache, in bytes. */
#define READ_AHEAD 1536

/* The latest time up to which the current stream's events come before those of all other streams. */
static int64_t latest_time(const Merger *self)
{
    int64_t latest = Py_MIN(self->end, self->stream->plausible_end);
    for (size_t child = 1; child <= 2 && child < self->heap_size; child++)
        if (self->heap[child].time <= latest)
            latest = self->heap[child].time - (self->heap[child].time > NO_TIME);
    return latest;
}

/* Skip an event of another class. Returns the address after it, or 0 if the run has to end before it. */
static uintptr_t skip_unwanted(const Merger *self, uint64_t id, uintptr_t at, uintptr_t limit)
{
    const SimpleHeader *header = &self->stream->class->simple;
    const EventClass *class = id < header->id_count ? header->classes[id] : NULL;
    if (!class || !class->flat || self->wanted[self->stream->first_class + class->index])
        return 0;
    const char *starts[MAX_SEGMENTS];
    return flat_find(class->flat, class->flat->string_count, at, header->bits / 8, limit, starts);
}

/* Take events while the stream's clock is at most `last_clock`. */
static inline Py_ALWAYS_INLINE void find_events(Merger *self, Run *restrict run, size_t most, uint64_t last_clock,
                                                uint32_t string_count)
{
    Stream *stream = self->stream;
    /* These are copies, which the compiler can keep in registers. */
    const SimpleHeader header = stream->class->simple;
    const Flat *flat = self->class->flat;
    const uint64_t own_id = self->class->id, offset = stream->class->offset;
    const uintptr_t limit = stream->in.origin + stream->in.limit / 8;
    uintptr_t at = stream->in.origin + stream->in.position / 8;
    uint64_t clock = stream->in.clock;
    size_t count = 0;
    while (count < most && at + header.bits / 8 <= limit) {
        __builtin_prefetch((const char *)at + READ_AHEAD);
        uint64_t id = load_le64(at) & header.id_mask;
        uint64_t next_clock =
            moved_clock(clock, header.time_mask, load_le64(at + header.time_byte) >> header.time_shift);
        if (unlikely(next_clock < clock || next_clock > last_clock))
            break;
        uintptr_t end;
        if (likely(id == own_id)) {
            const char **starts = run->starts + count * (string_count + 1);
            if (!(end = flat_find(flat, string_count, at, header.bits / 8, limit, starts)))
                break;
            run->times[count++] = next_clock + offset;
        } else if (!(end = skip_unwanted(self, id, at, limit))) {
            break;
        }
        at = end;
        clock = next_clock;
    }
    run->count = count;
    stream->in.position = (at - stream->in.origin) * 8;
    stream->in.clock = clock;
    stream->time = clock + offset;
}

void merger_run(Merger *self, Run *run, size_t most)
{
    Stream *stream = self->stream;
    const SimpleHeader *header = &stream->class->simple;
    const uint32_t string_count = self->class->flat->string_count;
    run->count = 0;
    run->stride = string_count + 1;
    if (self->class->id >= header->id_count || header->bits % 8 || stream->in.position % 8)
        return;
    int64_t time, latest = latest_time(self);
    if (__builtin_add_overflow(stream->in.clock, stream->class->offset, &time) || time != stream->time || latest < time)
        return;
    uint64_t last_clock;
    if (__builtin_add_overflow(stream->in.clock, (uint64_t)latest - (uint64_t)time, &last_clock))
        last_clock = UINT64_MAX;
    most = Py_MIN(most, MAX_RUN);
    /* Most events have no string or one. The compiler makes a faster loop for each of these two cases. */
    if (string_count == 0)
        find_events(self, run, most, last_clock, 0);
    else if (string_count == 1)
        find_events(self, run, most, last_clock, 1);
    else
        find_events(self, run, most, last_clock, string_count);
    stream->gaps += stream->is_lossy;
}
