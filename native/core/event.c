/* Write an event on the general path, which handles every case that quick.h does not. */
#include "event.h"

#include "encoding.h"

/* Outcomes that only this file uses, in addition to those of event_outcome. */
enum { START_AGAIN = EVENT_NEEDS_TASK_SWITCH + 1, FIND_OTHER_OUTPUT };

struct attempt {
    struct thread *thread;
    struct event *event;
    struct binding *binding;
    struct thread_channel *own;
};

/* Take the tracer's lock while holding the thread's. To keep the lock order, this may release the thread's lock for a
 * moment. If the epoch changes in that time, it returns false and does not hold the tracer's lock. */
static bool also_lock_tracer(struct thread *thread)
{
    uint64_t epoch = tracer.epoch;

    if (tracer_try_lock())
        return true;
    lock_release(&thread->lock);
    tracer_lock();
    lock_take(&thread->lock);
    if (tracer.epoch == epoch)
        return true;
    tracer_unlock();
    return false;
}

static never_inline bool add_thread(const struct attempt *attempt)
{
    thread_pause(attempt->thread);
    bool is_locked = also_lock_tracer(attempt->thread);
    if (is_locked) {
        channel_add_thread(attempt->binding->channel, attempt->thread);
        tracer_unlock();
    }
    thread_resume(attempt->thread);
    return is_locked;
}

static struct value context_for_filter(const struct context *context, void *argument)
{
    const struct attempt *attempt = argument;
    struct thread_counters *counters = attempt->own->counters;
    uint64_t count = COUNTER_UNREAD;

    if (context->kind != CONTEXT_COUNTER)
        return context_value(context, attempt->thread, &attempt->event->supplies, true);
    if (counters) {
        counters_update(counters, clock_now(&attempt->thread->clock));
        count = counters_value(counters, context->slot);
    }
    return value_number(count == COUNTER_UNREAD ? CODE_NONE : CODE_U64, count);
}

static bool passes_filters(struct attempt *attempt)
{
    const struct binding *binding = attempt->binding;
    struct filter_input input = {attempt->event->fields, binding->field_places, context_for_filter, attempt};

    for (size_t i = 0; i < binding->filter_count && !attempt->event->supplies.needed; i++)
        if (filter_accepts(binding->filters[i], &input))
            return true;
    return false;
}

/* Borrow a stream. With `may_open`, also declare the event and open the stream; the thread's counters must then be
 * paused. Returns 0, START_AGAIN or a negative errno. */
static int prepare_stream(const struct attempt *attempt, bool may_open)
{
    struct binding *binding = attempt->binding;
    struct source *source = attempt->event->source;

    if (!also_lock_tracer(attempt->thread))
        return START_AGAIN;
    struct stream *stream = attempt->own->stream ?: channel_lend_stream(binding->channel, attempt->thread);
    int error = stream ? 0 : -ENOMEM;
    if (!error && may_open && binding->id == ID_UNDECLARED) {
        int id = channel_declare(
            binding->channel, attempt->thread, tracer.pid, source->subject.class, binding->own_contexts);

        if (!(error = SMALLER(id, 0))) {
            store_release(binding->id, id);
            source_allow_quick_path(source);
        }
    }
    if (!error && may_open && !stream_is_open(stream))
        error = stream_open(stream);
    tracer_unlock();
    return error;
}

static bool has_room(const struct attempt *attempt, size_t size)
{
    const struct stream *stream = attempt->own->stream;

    return load_acquire(attempt->binding->id) >= 0 && size <= (size_t)(stream->limit - stream->cursor);
}

/* The caller has called append_begin. */
static void append(const struct attempt *attempt, const struct value *contexts)
{
    const struct binding *binding = attempt->binding;
    const struct event_class *class = attempt->event->source->subject.class;
    struct thread_counters *counters = attempt->own->counters;
    struct stream *stream = attempt->own->stream;

    struct event_header header = {binding->id, clock_now(&attempt->thread->clock)};
    if (binding->has_counters && counters)
        counters_update(counters, header.timestamp);
    char *cursor = put(stream->cursor, &header, sizeof header);
    for (size_t i = 0; i < binding->context_count; i++)
        cursor = put_value(cursor, &contexts[i], counters);
    if (class->layout)
        cursor = put(cursor, attempt->event->payload.text, attempt->event->payload.length);
    for (size_t place = 0; !class->layout && place < class->field_count; place++)
        cursor = put_value(cursor, &attempt->event->fields[stored_field(class, place)], NULL);
    append_commit(stream, cursor, header.timestamp);
    if (counters && unlikely(counters->has_news))
        channel_report_counters(binding->channel, counters);
}

/* A process that cannot reach its output looks for another one, but only once for each user that it becomes. */
static bool should_find_other_output(struct run *run)
{
    return load_relaxed(run->is_cut_off)
        && __atomic_exchange_n(&run->user_when_cut_off, geteuid(), __ATOMIC_RELAXED) != geteuid();
}

static never_inline int append_slowly(const struct attempt *attempt, const struct value *contexts, size_t size)
{
    struct thread *thread = attempt->thread;
    struct thread_channel *own = attempt->own;
    struct ledger *ledger = attempt->binding->channel->run->ledger;
    bool is_prepared = load_acquire(attempt->binding->id) >= 0 && own->stream && stream_is_open(own->stream);
    uint64_t began = clock_now(&thread->clock);
    int outcome = 0;

    thread_pause(thread);
    if (!is_prepared)
        outcome = prepare_stream(attempt, true);
    if (!outcome && stream_begin(own->stream)) {
        if ((outcome = stream_make_room(own->stream, size, &thread->clock))) {
            append_cancel(own->stream);
        } else {
            append(attempt, contexts);
            stream_settle(own->stream);
            /* A report spreads this time over all events, so it leaves out work that is done only once. */
            if (is_prepared)
                fetch_add(ledger->room_ns, clock_now(&thread->clock) - began);
        }
    }
    if (outcome < 0) {
        struct channel *channel = attempt->binding->channel;

        if (should_find_other_output(channel->run)) {
            outcome = FIND_OTHER_OUTPUT;
        } else {
            if (own->stream)
                stream_count_loss(own->stream, &thread->clock);
            else
                ledger_count_loss(channel->run->ledger);
            channel_report_error(channel, outcome);
            outcome = EVENT_DONE;
        }
    }
    thread_resume(thread);
    return outcome;
}

static never_inline int count_loss(const struct attempt *attempt)
{
    struct thread *thread = attempt->thread;

    thread_pause(thread);
    int outcome = attempt->own->stream ? 0 : prepare_stream(attempt, false);
    if (!outcome)
        stream_count_loss(attempt->own->stream, &thread->clock);
    else if (outcome < 0)
        ledger_count_loss(attempt->binding->channel->run->ledger);
    thread_resume(thread);
    return LARGER(outcome, EVENT_DONE);
}

static int store(const struct attempt *attempt)
{
    const struct binding *binding = attempt->binding;
    struct event *event = attempt->event;
    const struct event_class *class = event->source->subject.class;
    struct value contexts[MAX_CONTEXTS];
    size_t size = sizeof(struct event_header) + event->payload.length;

    if (!event->fields)
        return count_loss(attempt);
    for (size_t i = 0; i < binding->context_count; i++) {
        const struct context *context = binding->channel->plan->contexts[binding->contexts[i].place].context;

        contexts[i] = context_value(context, attempt->thread, &event->supplies, false);
        size += value_size(&contexts[i]);
    }
    if (event->supplies.needed)
        return EVENT_NEEDS_CONTEXT;
    for (size_t i = 0; !class->layout && i < class->field_count; i++)
        size += value_size(&event->fields[i]);
    /* Borrowing a stream is so quick that it is not worth pausing the counters. */
    if (!attempt->own->stream && prepare_stream(attempt, false) == START_AGAIN)
        return START_AGAIN;
    if (unlikely(!attempt->own->stream || !has_room(attempt, size) || !append_begin(attempt->own->stream)))
        return append_slowly(attempt, contexts, size);
    append(attempt, contexts);
    return EVENT_DONE;
}

static void follow_tasks(struct channel *channel)
{
    store_relaxed(channel->follows_tasks, true);
    store_relaxed(tracer.follows_tasks, true);
}

static void note_first_frame(struct channel *channel)
{
    store_relaxed(channel->has_frames, true);
    store_relaxed(tracer.has_frames, true);
    if (rules_name_kind(channel->plan, SOURCE_WAIT))
        follow_tasks(channel);
}

static int write_to_channel(struct thread *thread, struct event *event, struct binding *binding)
{
    struct attempt attempt = {thread, event, binding, &thread->channels[binding->slot]};
    struct channel *channel = binding->channel;
    enum source_kind kind = event->source->subject.class->kind;
    bool is_switch = kind == SOURCE_TASK, has_frames = load_relaxed(channel->has_frames);
    bool is_known = thread->open_channels >> binding->slot & 1;

    if (event->newest_channel && channel->first_epoch > event->newest_channel)
        return EVENT_DONE;
    if (event->starts_following && has_frames && is_known && !load_relaxed(channel->follows_tasks))
        follow_tasks(channel);
    bool follows_tasks = load_relaxed(channel->follows_tasks);
    if (is_switch && !(is_known && follows_tasks && attempt.own->task != event->task))
        return EVENT_DONE;
    if ((kind == SOURCE_CAUSE && !has_frames) || (kind == SOURCE_WAIT && !(is_known && follows_tasks)))
        return EVENT_DONE;
    if (unlikely(!is_known) && !add_thread(&attempt))
        return START_AGAIN;
    if (binding->filter_count && event->fields && !passes_filters(&attempt))
        return event->supplies.needed ? EVENT_NEEDS_CONTEXT : EVENT_DONE;
    if (event->source->is_in_task && !has_frames)
        note_first_frame(channel);
    if ((event->source->is_in_task || (kind == SOURCE_CAUSE && follows_tasks)) && attempt.own->task != event->task) {
        follow_tasks(channel);
        return EVENT_NEEDS_TASK_SWITCH;
    }
    unsigned slot = binding->slot;
    int outcome = store(&attempt);
    if (outcome == EVENT_DONE) {
        event->taken |= 1ull << slot;
        if (is_switch)
            attempt.own->task = event->task;
    }
    return outcome;
}

static int write_to_channels(struct thread *thread, struct event *event)
{
    event->supplies.needed = NULL;
    event->epoch = tracer.epoch;
    for (struct binding *binding = event->source->bindings; binding; binding = binding->next) {
        uint64_t bit = 1ull << binding->slot;

        if (event->wanted & bit) {
            int outcome = write_to_channel(thread, event, binding);

            if (outcome != EVENT_DONE)
                return outcome;
            event->wanted &= ~bit;
        }
    }
    return EVENT_DONE;
}

enum event_outcome event_write(struct thread *thread, struct event *event)
{
    struct source *source = event->source;

    if (thread && (boards_moved() || clock_now(&thread->clock) - thread->tick_start >= TICK_NS))
        tracer_catch_up();
    while (thread && (source_is_bound(source) || source_bind(source))) {
        lock_take(&thread->lock);
        int outcome = source_is_bound(source) ? write_to_channels(thread, event) : START_AGAIN;
        lock_release(&thread->lock);
        if (outcome == FIND_OTHER_OUTPUT)
            tracer_read_boards();
        else if (outcome != START_AGAIN)
            return outcome;
    }
    subject_count_loss(&source->subject, event->wanted);
    return EVENT_DONE;
}
