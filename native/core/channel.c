/* Open and close channels, and lend their streams to threads. */
#include "channel.h"

#include "base/memory.h"
#include "rings.h"

struct channel *channels[MAX_CHANNELS];
uint64_t open_channels;
bool may_map_counters;

static void begin_files(struct channel *channel, uint64_t epoch)
{
    struct stream_limits limits = channel->plan->limits;
    struct stream_set *files = &channel->files;

    limits.file_size = whole_pages(limits.file_size);
    if (limits.total_size)
        limits.total_size = LARGER(limits.total_size & ~(uint64_t)(page_size() - 1), page_size());
    *files = (struct stream_set){.folder = {channel->run, .is_ring = limits.ring_size}, .limits = limits};
    files->spare = channel->plan->calls && channel->plan->calls->min_duration ? SPARE_FOR_SHORT_CALLS : 0;
    JOIN(files->stem, sizeof files->stem, limits.ring_size ? RING_STEM : channel->plan->name);
    channel->first_epoch = epoch;
}

int channel_open(struct run *run, const struct plan_channel *plan, uint64_t epoch)
{
    if (!~open_channels)
        return -E2BIG;
    struct channel *channel = memory_allocate(sizeof *channel);
    if (!channel)
        return -ENOMEM;
    channel->plan = plan;
    channel->run = run;
    channel->slot = __builtin_ctzll(~open_channels);
    begin_files(channel, epoch);
    channels[channel->slot] = channel;
    open_channels |= 1ull << channel->slot;
    return 0;
}

void channel_reset(struct channel *channel, uint64_t epoch, bool is_forked)
{
    for (struct thread *thread = threads; thread; thread = thread->next)
        channel_remove_thread(channel, thread);
    while (channel->stream_count) {
        struct stream *stream = channel->streams[--channel->stream_count];

        stream_close(stream, !is_forked);
        memory_free(stream);
    }
    metadata_forget(&channel->metadata);
    begin_files(channel, epoch);
}

void channel_close(struct channel *channel)
{
    channel_reset(channel, 0, false);
    channels[channel->slot] = NULL;
    open_channels &= ~(1ull << channel->slot);
    memory_free(channel);
}

void channel_report_error(struct channel *channel, int error)
{
    struct ledger *ledger = channel->run->ledger;

    if (__atomic_exchange_n(&channel->last_error, error, __ATOMIC_RELAXED) == error)
        return;
    if (error == -E2BIG)
        ledger_note(ledger, 0, "events were dropped, as a program has more kinds of event than one trace can declare");
    else if (error == -EMSGSIZE)
        ledger_note(ledger, 0, "events were dropped, as each is larger than one part of its ring; use a larger buffer");
    else if (error == -EDQUOT && channel->plan->limits.total_size)
        ledger_note(ledger, 0, "events were dropped, as a program's trace has reached --max-size");
    else
        ledger_note(ledger, error, "events were dropped, as a program could not write its trace");
}

void channel_report_counters(const struct channel *channel, struct thread_counters *counters)
{
    if (!counters_take_news(counters))
        return;
    for (size_t slot = 0; slot < channel->plan->counter_count; slot++) {
        struct counter_status status = counters_status(counters, slot);

        if (!status.is_read)
            ledger_note(channel->run->ledger, 0, "%s is missing from some events (%s)",
                channel->plan->counters[slot].field, status.source);
    }
}

static void open_counters(const struct channel *channel, struct thread_channel *own)
{
    struct string recipe = channel->plan->counter_recipe;

    if (!channel->plan->counter_count || (own->counters && !counters_should_reopen(own->counters)))
        return;
    counters_close(own->counters);
    if ((own->counters = counters_open(recipe.text, recipe.length, may_map_counters)))
        channel_report_counters(channel, own->counters);
    else
        ledger_note(channel->run->ledger, -ENOMEM, "counters are missing from some events");
}

void channel_add_thread(struct channel *channel, struct thread *thread)
{
    thread->open_channels |= 1ull << channel->slot;
    thread->channels[channel->slot].ledger = channel->run->ledger;
    open_counters(channel, &thread->channels[channel->slot]);
}

void channel_remove_thread(struct channel *channel, struct thread *thread)
{
    struct thread_channel *own = &thread->channels[channel->slot];

    if (own->stream)
        own->stream->borrower = NULL;
    counters_close(own->counters);
    *own = (struct thread_channel){0};
    thread->open_channels &= ~(1ull << channel->slot);
}

void channel_do_periodic_work(struct channel *channel, struct thread *thread)
{
    struct thread_channel *own = &thread->channels[channel->slot];

    if (own->stream)
        stream_expect_faults(own->stream);
    if (own->counters)
        channel_report_counters(channel, own->counters);
    open_counters(channel, own);
}

int channel_declare(
    struct channel *channel, struct thread *thread, uint32_t pid, const struct event_class *class, uint64_t contexts)
{
    struct thread_channel *own = &thread->channels[channel->slot];
    struct folder *folder = &channel->files.folder;

    if (!folder->name[0]) {
        if (folder->is_ring)
            rings_evict(channel->run, channel->plan->trace_name);
        int error = folder_make(folder, channel->plan->trace_name, pid);
        if (error)
            return error;
    }
    /* The metadata says how the counters are read. If an earlier try to write it failed, the same cause may have kept
     * the counters from opening. So try those again first. */
    if (!channel->metadata.size)
        open_counters(channel, own);
    return metadata_declare(
        &channel->metadata, &(struct declarer){folder, channel->plan, own->counters, pid}, class, contexts);
}

/* The caller has locked the borrower, and this unlocks it. */
static void take_back(const struct channel *channel, struct stream *stream)
{
    struct thread *borrower = stream->borrower;

    borrower->channels[channel->slot].stream = NULL;
    lock_release(&borrower->lock);
}

/* In this order, try an unused stream, the stream of a thread that is between two events, and a new stream. If none can
 * be had, wait for another thread's stream. */
static struct stream *find_stream(struct channel *channel)
{
    struct stream *stream;

    for (unsigned i = 0; i < channel->stream_count; i++)
        if (!channel->streams[i]->borrower)
            return channel->streams[i];
    for (unsigned i = 0; i < channel->stream_count; i++) {
        stream = channel->streams[channel->next_to_take++ % channel->stream_count];
        if (lock_try(&stream->borrower->lock)) {
            take_back(channel, stream);
            return stream;
        }
    }
    if (channel->stream_count < MAX_STREAMS && (stream = memory_allocate(sizeof *stream))) {
        stream_init(stream, &channel->files);
        return channel->streams[channel->stream_count++] = stream;
    }
    if (!channel->stream_count)
        return NULL;
    stream = channel->streams[channel->next_to_take++ % channel->stream_count];
    lock_take(&stream->borrower->lock);
    take_back(channel, stream);
    return stream;
}

struct stream *channel_lend_stream(struct channel *channel, struct thread *thread)
{
    struct stream *stream = find_stream(channel);

    if (!stream)
        return NULL;
    stream->borrower = thread;
    if (stream->packet)
        thread->clock.latest = LARGER(thread->clock.latest, stream->packet->timestamp_end);
    return thread->channels[channel->slot].stream = stream;
}
