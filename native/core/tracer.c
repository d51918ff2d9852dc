/* Keep the core's process-wide state right as runs change, threads come and go, and the process forks. */
#include "tracer.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/mutex.h"
#include "membership.h"
#include "rules.h"

/* A forked child finds all of this zeroed, so it also finds the lock free. The "survivor" is the thread that forked. */
struct wiped_by_fork {
    uint64_t is_same_process;
    struct mutex lock;
    bool knows_survivor;
    struct thread *survivor;
};

struct tracer tracer = {.epoch = 1};
const struct tracer_host *tracer_host;
__thread struct thread *own_thread;
struct thread_place thread_places[THREAD_PLACES];

static struct wiped_by_fork *wiped;
static pthread_key_t exit_key;
static size_t binding_data_size;
static bool must_read_boards;
static void *forking_thread; /* The thread pointer of the thread that holds the locks for a fork. */
static uint64_t home_hash;

static void begin_epoch(void)
{
    bool has_frames = false, follows_tasks = false;

    for_each_bit (slot, open_channels) {
        has_frames |= channels[slot]->has_frames;
        follows_tasks |= channels[slot]->follows_tasks;
    }
    store_relaxed(tracer.has_frames, has_frames);
    store_relaxed(tracer.follows_tasks, follows_tasks);
    store_relaxed(tracer.is_recording, open_channels != 0);
    store_release(tracer.epoch, tracer.epoch + 1);
}

static void read_boards(void)
{
    threads_stop();
    must_read_boards = runs_refresh(tracer.pid, tracer.epoch + 1) != 0;
    begin_epoch();
    boards_mark_read();
    threads_continue();
}

static void remove_thread(struct thread *thread)
{
    for_each_bit (slot, thread->open_channels)
        channel_remove_thread(channels[slot], thread);
    thread_free(thread);
}

static void remove_ended_threads(void)
{
    for (struct thread *thread; tracer_host && (thread = threads_find_ended(tracer.pid));)
        remove_thread(thread);
}

/* Drop the parent's state in a forked child. After a bare clone() we do not know which thread lives on, so all thread
 * records are kept. */
static void recover_from_fork(void)
{
    if (!wiped->knows_survivor) {
        lock_release(&memory_lock);
        lock_release(&descriptors_lock);
    }
    clock_after_fork();
    for (struct thread *thread = threads, *next; thread; thread = next) {
        next = thread->next;
        if (!wiped->knows_survivor)
            lock_release(&thread->lock);
        else if (thread != wiped->survivor)
            remove_thread(thread);
    }
    threads_stop();
    store_relaxed(tracer.pid, getpid());
    for (struct thread *thread = threads; thread; thread = thread->next)
        thread->tid = tracer.pid;
    bool depends_on_pid = runs_after_fork(tracer.epoch + 1);
    begin_epoch();
    threads_continue();
    if (depends_on_pid)
        read_boards();
    store_release(wiped->is_same_process, 1);
}

void tracer_lock(void)
{
    mutex_take(&wiped->lock);
    if (unlikely(!wiped->is_same_process))
        recover_from_fork();
}

bool tracer_try_lock(void)
{
    return mutex_try(&wiped->lock);
}

void tracer_unlock(void)
{
    mutex_release(&wiped->lock);
}

/* Catch up with the boards first. If a run selects this process by its pid, the child can only inherit that run. */
static void before_fork(void)
{
    if (tracer_host && !tracer_host->enter())
        return;
    tracer_is_recording();
    tracer_lock();
    lock_take(&descriptors_lock);
    lock_take(&memory_lock);
    store_relaxed(forking_thread, thread_pointer());
}

/* Returns false if before_fork took no locks. The child is then treated as after a bare clone(). */
static bool end_fork(void)
{
    if (load_relaxed(forking_thread) != thread_pointer())
        return false;
    store_relaxed(forking_thread, NULL);
    lock_release(&memory_lock);
    lock_release(&descriptors_lock);
    return true;
}

static void after_fork_in_parent(void)
{
    if (!end_fork())
        return;
    tracer_unlock();
    if (tracer_host)
        tracer_host->leave();
}

static void after_fork_in_child(void)
{
    if (!end_fork())
        return;
    for (struct thread_place *place = thread_places; place < thread_places + THREAD_PLACES; place++)
        if (place->thread_pointer && place->thread_pointer != thread_pointer())
            place->thread_pointer = NULL;
    *wiped = (struct wiped_by_fork){.knows_survivor = true, .survivor = own_thread};
    if (tracer_host)
        tracer_host->leave();
}

static void on_thread_exit(void *thread)
{
    tracer_lock();
    own_thread = NULL;
    if (thread_place()->thread_pointer == thread_pointer())
        store_relaxed(thread_place()->thread_pointer, NULL);
    remove_thread(thread);
    tracer_unlock();
}

static int start_once(size_t binding_size)
{
    static struct wiped_by_fork without_page;
    int error = tracer_host ? 0 : -pthread_key_create(&exit_key, on_thread_exit);

    if (error)
        return error;
    wiped = process_wiped_memory() ?: &without_page;
    wiped->is_same_process = 1;
    tracer.pid = getpid();
    binding_data_size = binding_size;
    boards_watch_word(&wiped->is_same_process);
    return -pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

int tracer_start(size_t binding_size)
{
    static struct lock lock;
    static int outcome = 1;

    lock_take(&lock);
    if (outcome == 1 && !(outcome = start_once(binding_size)))
        tracer_refresh(NULL);
    int error = outcome;
    lock_release(&lock);
    return error;
}

struct thread *tracer_add_thread(void)
{
    tracer_lock();
    remove_ended_threads();
    struct thread *thread = thread_make(binding_data_size);
    /* A child of vfork shares the record with its parent's thread, which lives longer. So that record is not polled. */
    if (thread && tracer_host)
        thread->is_polled = (uint32_t)getpid() == tracer.pid;
    if (thread && !tracer_host && pthread_setspecific(exit_key, thread)) {
        thread_free(thread);
        thread = NULL;
    }
    if (thread)
        thread_read_name(thread);
    if (thread && !tracer_host && !thread_place()->thread_pointer) {
        thread_place()->thread = thread;
        store_relaxed(thread_place()->thread_pointer, thread_pointer());
    }
    tracer_unlock();
    return own_thread = thread;
}

void tracer_pause(struct thread *thread)
{
    if (!thread)
        return;
    if (unlikely(!load_acquire(wiped->is_same_process))) {
        tracer_lock();
        tracer_unlock();
    }
    lock_take(&thread->lock);
    thread_pause(thread);
    lock_release(&thread->lock);
}

void tracer_resume(struct thread *thread)
{
    if (!thread)
        return;
    lock_take(&thread->lock);
    thread_resume(thread);
    lock_release(&thread->lock);
}

static bool is_off(const char *setting)
{
    static const char *const words[] = {"0", "no", "off", "false"};

    setting += strspn(setting, " \t\r\n");
    size_t length = strcspn(setting, " \t\r\n");
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (length == strlen(words[i]) && !strncasecmp(setting, words[i], length))
            return true;
    return false;
}

static uint64_t hash_home(void)
{
    const char *home = secure_getenv("PMUTRACE_HOME") ?: "";

    return hash_bytes(HASH_START, home, strlen(home));
}

void tracer_follow_home(void)
{
    if (hash_home() != load_relaxed(home_hash))
        tracer_refresh(NULL);
}

void tracer_refresh(const char *places)
{
    tracer_pause(own_thread);
    tracer_lock();
    may_map_counters = !is_off(secure_getenv("PMUTRACE_MAPPED_READS") ?: "");
    store_relaxed(home_hash, hash_home());
    boards_choose(places ?: secure_getenv("PMUTRACE_BOARDS"), secure_getenv("PMUTRACE_HOME"));
    read_boards();
    store_relaxed(tracer.coarse_tick_start, clock_read(CLOCK_MONOTONIC_COARSE));
    tracer_unlock();
    tracer_resume(own_thread);
}

void tracer_read_boards(void)
{
    tracer_pause(own_thread);
    tracer_lock();
    read_boards();
    tracer_unlock();
    tracer_resume(own_thread);
}

/* The thread's tick is made to end together with the process's tick, so that no thread finds a new board later than
 * that. */
static void do_periodic_work(struct thread *thread, uint64_t tick_age)
{
    lock_take(&thread->lock);
    thread_read_name(thread);
    for_each_bit (slot, thread->open_channels)
        channel_do_periodic_work(channels[slot], thread);
    thread->tick_start = clock_now(&thread->clock) - tick_age;
    lock_release(&thread->lock);
}

void tracer_catch_up(void)
{
    struct thread *thread = own_thread;

    tracer_pause(thread);
    tracer_lock();
    uint64_t tick_age = clock_read(CLOCK_MONOTONIC_COARSE) - tracer.coarse_tick_start;
    if (boards_moved() || (tick_age >= TICK_NS && (must_read_boards || boards_were_replaced() || runs_have_ended())))
        read_boards();
    if (tick_age >= TICK_NS) {
        store_relaxed(tracer.coarse_tick_start, clock_read(CLOCK_MONOTONIC_COARSE));
        tick_age = 0;
        remove_ended_threads();
    }
    if (thread && open_channels)
        do_periodic_work(thread, tick_age);
    tracer_unlock();
    tracer_resume(thread);
}

struct wishes tracer_wishes(void)
{
    tracer_lock();
    struct wishes wishes = {tracer.epoch, open_channels != 0, .calls = NULL};
    for_each_bit (slot, open_channels) {
        const struct plan_channel *plan = channels[slot]->plan;

        wishes.is_inherited |= channels[slot]->run->plan.is_inherited;
        if (channels[slot]->takes_calls)
            wishes.calls = chosen_calls;
        wishes.collections |= rules_name_kind(plan, SOURCE_GC);
        wishes.waits |= rules_name_kind(plan, SOURCE_WAIT);
    }
    tracer_unlock();
    return wishes;
}

void tracer_count_skipped_calls(uint64_t calls)
{
    tracer_lock();
    for (struct run *run = runs; run; run = run->next)
        fetch_add(run->ledger->skipped_calls, calls);
    tracer_unlock();
}

void tracer_note_runs(bool only_inherited, const char *format, ...)
{
    char text[NOTE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    tracer_lock();
    for (struct run *run = runs; run; run = run->next)
        if (!only_inherited || run->plan.is_inherited)
            ledger_note(run->ledger, 0, "%s", text);
    tracer_unlock();
}
