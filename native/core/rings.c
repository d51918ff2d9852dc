/* Remove the oldest rings whose programs have ended. */
#include "rings.h"

#include <stdio.h>
#include <string.h>
#include <sys/file.h>

#include "stream.h"

#define MAX_ABANDONED 32

struct search {
    int parent;
    const char *token, *trace_name;
    unsigned abandoned;
    uint64_t oldest_time;
    char oldest[NAME_MAX + 1];
};

/* Whether the name is .TRACE_NAME-PID-N */
static bool is_ring_of(const char *name, const char *trace_name)
{
    size_t length = strlen(trace_name);
    int end = 0;

    if (name[0] != '.' || strncmp(name + 1, trace_name, length))
        return false;
    sscanf(name + 1 + length, "-%*u-%*u%n", &end);
    return end && !name[1 + length + end];
}

static bool read_ended_state(int folder, const char *token, struct stream_state *state)
{
    char name[NAME_MAX + 1];

    name_state_file(name, token, 0);
    int fd = file_open(folder, name, O_RDONLY);
    if (fd < 0)
        return false;
    /* A writer takes its flock before it writes the state. So we read first: if the state is there, our flock cannot
     * make the writer's fail. */
    bool has_ended = SYSCALL(pread64, fd, state, sizeof *state, 0) == sizeof *state
        && SYSCALL(flock, fd, LOCK_EX | LOCK_NB) == 0;
    SYSCALL(close, fd);
    return has_ended;
}

static uint64_t time_of_newest_slot(int folder, const struct stream_state *state)
{
    struct packet packet = {0};
    int fd = state->begun && state->slot_count ? file_open(folder, RING_STEM "_0", O_RDONLY) : -1;

    if (fd >= 0) {
        SYSCALL(pread64, fd, &packet, sizeof packet, (state->begun - 1) % state->slot_count * state->slot_size);
        SYSCALL(close, fd);
    }
    return packet.timestamp_end;
}

static void check_ring(const char *name, void *argument)
{
    struct search *search = argument;
    struct stream_state state;
    int folder = is_ring_of(name, search->trace_name) ? file_open(search->parent, name, O_RDONLY | O_DIRECTORY) : -1;

    if (folder < 0)
        return;
    if (read_ended_state(folder, search->token, &state)) {
        uint64_t time = time_of_newest_slot(folder, &state);

        if (!search->abandoned++ || time < search->oldest_time) {
            search->oldest_time = time;
            strcpy(search->oldest, name);
        }
    }
    SYSCALL(close, folder);
}

static void remove_file(const char *name, void *folder)
{
    SYSTEM(unlinkat(*(int *)folder, name, 0));
}

static bool remove_folder(int parent, const char *name)
{
    int folder = file_open(parent, name, O_RDONLY | O_DIRECTORY);

    if (folder < 0)
        return false;
    folder_list(folder, remove_file, &folder);
    SYSCALL(close, folder);
    return SYSTEM(unlinkat(parent, name, AT_REMOVEDIR)) == 0;
}

void rings_evict(struct run *run, const char *trace_name)
{
    struct search search = {run_folder(run), run->plan.token, trace_name, .abandoned = 0};

    do {
        /* Open the folder again, because forks share the read position of the run's descriptor. */
        int listing = search.parent < 0 ? -1 : file_open(search.parent, ".", O_RDONLY | O_DIRECTORY);

        if (listing < 0)
            return;
        search.abandoned = 0;
        folder_list(listing, check_ring, &search);
        SYSCALL(close, listing);
    } while (search.abandoned > MAX_ABANDONED && remove_folder(search.parent, search.oldest)
        && search.abandoned > MAX_ABANDONED + 1);
}
