/* Keep the list of this process's runs in step with the boards.
 *
 * A run ends when its ledger is sealed. A missing plan does not mean that the run has ended: the program may have
 * changed its root folder or its user, or removed the state folder.
 */
#include "membership.h"

#include <stdio.h>
#include <string.h>

#include "base/memory.h"
#include "board.h"

#define MAX_ANCESTORS 64

struct run *runs;
const struct calls *chosen_calls;

static uint32_t own_pid;
static uint64_t new_epoch;
static bool some_plan_has_pids, is_late;

/* Move the run's open channels to a new plan, and close those whose layout is not in it. */
static void update_channels(struct run *run, const struct plan *plan)
{
    for_each_bit (slot, open_channels) {
        struct channel *channel = channels[slot];
        const struct plan_channel *same = NULL;

        if (channel->run != run)
            continue;
        for (size_t i = 0; i < plan->channel_count; i++)
            if (plan->channels[i].layout_hash == channel->plan->layout_hash)
                same = &plan->channels[i];
        if (same)
            channel->plan = same;
        else
            channel_close(channel);
    }
}

static int open_missing_channels(struct run *run)
{
    int temporary_error = 0;

    for (size_t i = 0; i < run->plan.channel_count; i++) {
        const struct plan_channel *plan = &run->plan.channels[i];
        bool is_open = false;

        for_each_bit (slot, open_channels)
            is_open |= channels[slot]->plan == plan;
        int error = is_open ? 0 : channel_open(run, plan, new_epoch);
        if (error == -E2BIG)
            ledger_note(run->ledger, 0, "a program left out the channel '%s', and did not count its events: "
                "it writes %d channels already", plan->name, MAX_CHANNELS);
        else if (error)
            temporary_error = error;
    }
    return temporary_error;
}

static bool is_same_text(struct string a, struct string b)
{
    return a.length == b.length && !memcmp(a.text, b.text, a.length);
}

static int choose_calls(struct channel *channel)
{
    const struct calls *wanted = channel->plan->calls;

    if (wanted && !chosen_calls) {
        struct calls *copy = memory_allocate(sizeof *copy + wanted->include.length + wanted->exclude.length);

        if (!copy)
            return -ENOMEM;
        *copy = *wanted;
        copy->include.text = memcpy(copy + 1, wanted->include.text, wanted->include.length);
        copy->exclude.text
            = memcpy((char *)(copy + 1) + wanted->include.length, wanted->exclude.text, wanted->exclude.length);
        chosen_calls = copy;
    }
    channel->takes_calls = wanted && wanted->max_depth == chosen_calls->max_depth
        && wanted->min_duration == chosen_calls->min_duration
        && wanted->c_functions == chosen_calls->c_functions && is_same_text(wanted->include, chosen_calls->include)
        && is_same_text(wanted->exclude, chosen_calls->exclude);
    if (wanted && !channel->takes_calls)
        ledger_note(channel->run->ledger, 0, "a program's calls were not recorded: another recording has chosen "
            "other calls, and a process follows one choice");
    return 0;
}

static int join(struct plan *plan)
{
    struct run *run;
    int error = run_join(&run, plan);

    if (error) {
        if (error != -ENOENT && (is_late || !is_temporary_error(error)))
            run_report_failure(plan, error);
        return error;
    }
    clock_prepare(&run->plan.clock);
    run->posting = TAKES_PROCESS;
    run->next = runs;
    runs = run;
    return 0;
}

/* Root posts each run twice, with two outputs. A process that can no longer reach one of them may reach the other. */
static void move_if_cut_off(struct run *run, const struct plan *plan)
{
    if (!load_relaxed(run->is_cut_off) || run_move(run, plan) < 0)
        return;
    for_each_bit (slot, open_channels)
        if (channels[slot]->run == run)
            channel_reset(channels[slot], new_epoch, false);
}

static bool descends_from(uint32_t ancestor)
{
    char path[32], status[256];
    uint32_t pid = getppid();

    for (int depth = 0; pid > 1 && pid != ancestor && depth < MAX_ANCESTORS; depth++) {
        snprintf(path, sizeof path, "/proc/%u/stat", pid);
        const char *name_end = file_read_text(path, status, sizeof status) > 0 ? strrchr(status, ')') : NULL;
        if (!name_end || sscanf(name_end, ") %*c %u", &pid) != 1)
            return false;
    }
    return pid == ancestor;
}

static int apply_plan(struct plan *plan, int parse_error)
{
    struct run *run = runs;

    if (parse_error && !(plan->output && plan->output[0]))
        return parse_error;
    while (run && strcmp(run->plan.token, plan->token))
        run = run->next;
    if (parse_error == -EPROTO || (parse_error && !run && (is_late || !is_temporary_error(parse_error))))
        run_report_failure(plan, parse_error);
    if (parse_error)
        return parse_error;
    if (plan->ancestor) {
        if (!run && !is_late && descends_from(plan->ancestor))
            run_report_failure(plan, -ESRCH);
        return 0;
    }
    some_plan_has_pids |= plan->has_pids;
    if (!plan_takes_process(plan, own_pid) && !(run && run->was_inherited && plan->follows_forks)) {
        if (run && run->posting == NOT_FOUND)
            run->posting = TAKES_OTHERS;
        return 0;
    }
    if (!run)
        return join(plan);
    move_if_cut_off(run, plan);
    if (run->posting != TAKES_PROCESS) {
        struct plan old = run->plan;

        update_channels(run, plan);
        run->plan = *plan;
        *plan = old;
    }
    run->posting = TAKES_PROCESS;
    return 0;
}

static bool has_ended(struct run *run)
{
    return ledger_is_sealed(run->ledger) || (run->posting == NOT_FOUND && run_folder_was_removed(run));
}

bool runs_have_ended(void)
{
    for (struct run *run = runs; run; run = run->next)
        if (has_ended(run))
            return true;
    return false;
}

static void leave_ended_runs(bool has_read_all)
{
    for (struct run **link = &runs, *run; (run = *link);) {
        if (has_ended(run) || (run->posting == TAKES_OTHERS && has_read_all)) {
            update_channels(run, &(struct plan){0});
            *link = run->next;
            run_leave(run);
        } else {
            link = &run->next;
        }
    }
}

static int read_boards(void)
{
    for (struct run *run = runs; run; run = run->next)
        run->posting = NOT_FOUND;
    some_plan_has_pids = false;
    int error = boards_read(apply_plan);
    leave_ended_runs(!error);
    for (struct run *run = runs; run; run = run->next)
        error = open_missing_channels(run) ?: error;
    for_each_bit (slot, open_channels)
        error = choose_calls(channels[slot]) ?: error;
    return error;
}

int runs_refresh(uint32_t pid, uint64_t epoch)
{
    bool was_late = is_late;

    own_pid = pid;
    new_epoch = epoch;
    int error = read_boards();
    is_late = error != 0;
    if (error)
        error = read_boards();
    is_late = error != 0;
    for (struct run *run = runs; run; run = run->next) {
        if (run->posting == NOT_FOUND && load_relaxed(run->ledger->plan_serial) > run->plan.serial)
            ledger_note(run->ledger, 0, "a program could not read the changed settings, and kept to the old ones");
    }
    for_each_bit (slot, open_channels) {
        if (was_late && channels[slot]->first_epoch == epoch)
            ledger_note(channels[slot]->run->ledger, 0, "a program joined late, for want of descriptors, memory or "
                "disk space; its events until then are not counted");
    }
    return error;
}

bool runs_after_fork(uint64_t epoch)
{
    for (struct run *run = runs; run; run = run->next) {
        lock_release(&run->folder_lock);
        run->was_inherited = true;
    }
    for_each_bit (slot, open_channels)
        channel_reset(channels[slot], epoch, true);
    return some_plan_has_pids;
}
