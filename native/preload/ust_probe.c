/* Collect an event's payload as its probe writes it, and pass it to the core when it is complete.
 *
 * Between two writes, a probe evaluates the program's own expressions. These may hit tracepoints, block, crash or never
 * return. So the payload is collected in a scratch buffer, with no lock held.
 */
#include "ust_probe.h"

#include "base/memory.h"
#include "emit.h"
#include "guard.h"
#include "quick.h"
#include "ust_fields.h"

#define SCRATCH_BUFFERS 2
#define SCRATCH_SIZE 512

static __thread char scratch[SCRATCH_BUFFERS][SCRATCH_SIZE];
static __thread bool is_taken[SCRATCH_BUFFERS];

static never_inline char *allocate(size_t size)
{
    if (!guard_enter())
        return NULL;
    tracer_pause(own_thread);
    char *buffer = memory_allocate(size);
    tracer_resume(own_thread);
    guard_leave();
    return buffer;
}

/* A signal handler may run between the test and the store. That is safe, because it releases its buffer before it
 * returns. */
static always_inline char *take_buffer(size_t size)
{
    for (int i = 0; i < SCRATCH_BUFFERS; i++) {
        if (likely(size <= SCRATCH_SIZE && !is_taken[i])) {
            is_taken[i] = true;
            __atomic_signal_fence(__ATOMIC_SEQ_CST);
            return scratch[i];
        }
    }
    return allocate(size);
}

/* Call this outside the guard if the buffer was taken there, since an allocated buffer needs guard_enter to be
 * freed. */
static always_inline void release_buffer(const char *buffer)
{
    uintptr_t offset = (uintptr_t)buffer - (uintptr_t)scratch;

    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (likely(offset < sizeof scratch)) {
        is_taken[offset / SCRATCH_SIZE] = false;
    } else if (guard_enter()) {
        memory_free((char *)buffer);
        guard_leave();
    }
}

static never_inline bool check_if_wanted(struct source *source)
{
    if (!guard_enter())
        return true;
    bool is_enabled = tracer_is_recording() && source_is_enabled(source);
    /* Bind the source even if there is no run, so that its next event does not come here. */
    if (!is_enabled && !source_is_bound(source))
        source_bind(source);
    guard_leave();
    return is_enabled;
}

/* A source that has bindings need not check the boards here, because it does so when its event is written. */
static always_inline bool is_wanted(struct source *source)
{
    if (likely(source_is_bound(source))) {
        if (load_relaxed(source->bindings))
            return true;
        if (likely(!tracer_is_behind()))
            return false;
    }
    return check_if_wanted(source);
}

static never_inline void count_loss(struct source *source)
{
    if (!guard_enter())
        return guard_miss(source);
    event_write(guard_thread(), &(struct event){source, .wanted = ALL_CHANNELS});
    guard_leave();
}

/* The filter callback. Only a probe with `nowrite` fields calls it. We copy the arguments, because the probe overwrites
 * them afterwards. */
static enum ust_verdict keep_arguments(
    struct ust_event *event, const char *arguments, struct ust_call *call, void *unused)
{
    struct tracepoint *tracepoint = (struct tracepoint *)event->recorder;
    char *buffer;

    (void)unused;
    if (!is_wanted(&tracepoint->source))
        return UST_REJECT;
    if (!(buffer = take_buffer(tracepoint->size_of_arguments))) {
        count_loss(&tracepoint->source);
        return UST_REJECT;
    }
    call->arguments = memcpy(buffer, arguments, tracepoint->size_of_arguments);
    return UST_ACCEPT;
}

static int reserve(struct ust_reservation *reservation)
{
    struct tracepoint *tracepoint = (struct tracepoint *)reservation->recorder;

    if (is_wanted(&tracepoint->source)) {
        if (likely(reservation->start = reservation->cursor = take_buffer(reservation->size)))
            return 0;
        count_loss(&tracepoint->source);
    }
    if (tracepoint->size_of_arguments)
        release_buffer(reservation->call->arguments);
    return -1;
}

static void write_bytes(struct ust_reservation *reservation, const void *bytes, size_t size, size_t alignment)
{
    char *cursor = reservation->cursor;

    (void)alignment;
    reservation->cursor += size;
    if (size == 8)
        memcpy(cursor, bytes, 8);
    else if (size == 4)
        memcpy(cursor, bytes, 4);
    else if (size)
        memcpy(cursor, bytes, size);
}

/* Another thread may change the text while we copy it. We still store exactly `size` bytes, with no NUL in the middle
 * of the text. */
static void write_padded(struct ust_reservation *reservation, const char *text, size_t size, char padding)
{
    char *cursor = reservation->cursor;

    if (!size)
        return;
    size_t length = strnlen(text, size);
    length = strnlen(memcpy(cursor, text, length), length);
    if (length < size)
        memset(cursor + length, padding, size - length);
    reservation->cursor += size;
}

static void write_string(struct ust_reservation *reservation, const char *string, size_t size)
{
    write_padded(reservation, string, size - 1, '#');
    *reservation->cursor++ = 0;
}

static void write_text(struct ust_reservation *reservation, const char *text, size_t size)
{
    write_padded(reservation, text, size, 0);
}

static never_inline void commit_slowly(struct tracepoint *tracepoint, const struct ust_reservation *reservation)
{
    struct value values[tracepoint->class->field_count + 1];
    struct event event = {&tracepoint->source, values, .wanted = ALL_CHANNELS,
        .payload = {reservation->start, reservation->cursor - reservation->start}};

    ust_read_values(values, tracepoint->class, reservation->start, reservation->call->arguments);
    emit(guard_thread(), &event, reservation->call->ip);
}

static always_inline char *put_payload(char *cursor, const char *payload, size_t size)
{
    return size <= 64 ? put_short(cursor, payload, size) : put(cursor, payload, size);
}

static void commit(struct ust_reservation *reservation)
{
    struct tracepoint *tracepoint = (struct tracepoint *)reservation->recorder;
    size_t size = reservation->cursor - reservation->start;
    struct quick_event event;
    char *cursor;

    if (likely(guard_enter())) {
        if (likely(own_thread && (cursor = quick_begin(&event, &tracepoint->source, own_thread, 0, size))))
            quick_commit(&event, put_payload(cursor, reservation->start, size));
        else
            commit_slowly(tracepoint, reservation);
        guard_leave();
    } else {
        guard_miss(&tracepoint->source);
    }
    release_buffer(reservation->start);
    if (tracepoint->size_of_arguments)
        release_buffer(reservation->call->arguments);
}

static struct tracepoint *unused_tracepoints; /* The tracer's lock protects this list. */

void tracepoint_release(struct tracepoint *tracepoint)
{
    tracer_lock();
    tracepoint->next_unused = unused_tracepoints;
    unused_tracepoints = tracepoint;
    tracer_unlock();
}

/* The source of an unused tracepoint stays as it is, because another thread may be reading it. */
static struct tracepoint *reuse_or_allocate(struct subject subject)
{
    struct tracepoint **link = &unused_tracepoints, *tracepoint;

    tracer_lock();
    while ((tracepoint = *link) && tracepoint->source.subject.class != subject.class)
        link = &tracepoint->next_unused;
    if (tracepoint)
        *link = tracepoint->next_unused;
    tracer_unlock();
    if (!tracepoint && (tracepoint = memory_allocate(sizeof *tracepoint)))
        source_init(&tracepoint->source, subject);
    return tracepoint;
}

struct tracepoint *tracepoint_get(const struct ust_class *class, struct subject subject)
{
    static const struct ust_writer writer
        = {sizeof writer, NULL, reserve, commit, write_bytes, write_string, write_text};
    static const struct ust_session session = {sizeof session, .is_active = true};
    static const struct ust_channel channel = {sizeof channel, .is_enabled = true, .session = &session};
    static const struct ust_buffer buffer = {sizeof buffer, &channel, .writer = &writer};
    size_t size = ust_size_of_arguments(class);
    struct tracepoint *tracepoint = reuse_or_allocate(subject);

    if (!tracepoint)
        return NULL;
    tracepoint->recorder = (struct ust_recorder){sizeof tracepoint->recorder, &tracepoint->event, .buffer = &buffer};
    tracepoint->event
        = (struct ust_event){sizeof tracepoint->event, NULL, 0, &tracepoint->recorder, true, size > 0, keep_arguments};
    tracepoint->class = class;
    tracepoint->size_of_arguments = size;
    return tracepoint;
}
