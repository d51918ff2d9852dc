/* Find many events of one class at once, for as long as one stream comes first. */
#include "cursor.h"

/* The latest time up to which the current stream's events come before all others. */
static int64_t latest_time(const Merger *self)
{
    int64_t latest = Py_MIN(self->end, self->stream->plausible_end);
    for (size_t child = 1; child <= 2 && child < self->heap_size; child++)
        if (self->heap[child].time <= latest)
            latest = self->heap[child].time - (self->heap[child].time > NO_TIME);
    return latest;
}

void merger_run(Merger *self, Run *restrict run, size_t most)
{
    Stream *stream = self->stream;
    const StreamClass *stream_class = stream->class;
    const char *wanted = self->wanted + stream->first_class;
    const EventClass *own = self->class;
    const Flat *flat = own->flat;
    const char *unwanted[MAX_STRETCHES];
    const size_t stride = run->stride = flat->string_count + 1;
    const int64_t latest = latest_time(self);
    /* In locals, so that the loop stores nothing but what it finds. */
    Input in = stream->in;
    int64_t time = stream->time;
    size_t count = 0;
    for (most = Py_MIN(most, MAX_RUN); count < most;) {
        Input next = in;
        int64_t next_time;
        const EventClass *class = read_simple_header(stream_class, &next, &next_time);
        if (!class || next_time < time || next_time > latest)
            break;
        /* A branch, where a choice of `flat` would make each event wait for its id to be looked up. */
        if (likely(class == own)) {
            if (!flat_locate(flat, &next, run->starts + count * stride))
                break;
            run->times[count++] = next_time;
        } else if (!class->flat || wanted[class->index] || !flat_locate(class->flat, &next, unwanted)) {
            break;
        }
        in.position = next.position, in.clock = next.clock;
        time = next_time;
    }
    run->count = count;
    stream->in.position = in.position, stream->in.clock = in.clock;
    stream->time = time;
    stream->gaps += stream->is_lossy;
}
