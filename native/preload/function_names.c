/* Get the names of instrumented functions from the recorder, for a whole file at a time. */
#include "function_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/memory.h"
#include "tracer.h"

#define VARIABLE "PMUTRACE_NAMES" /* It holds the name of the recorder's socket, and then a secret. */
#define WORD_SIZE 16
#define TIMEOUT_SECONDS 60
#define MAX_REPLY (1ull << 30)

struct request {
    char secret[WORD_SIZE];
    uint64_t address, wants_all;
};

/* The functions are sorted by address. The text of their names follows the array. */
struct reply {
    struct reply *next;
    uint64_t count, text_size;
    struct function functions[];
};

struct function_table *function_table;
static struct reply *replies;
static struct lock table_lock;
static char server[2 * WORD_SIZE];
static bool is_unanswered;

/* Read the variable early, because the program may clear its environment later. */
__attribute__((constructor)) static void read_server_variable(void)
{
    const char *text = getenv(VARIABLE);

    if (text && strlen(text) == sizeof server)
        memcpy(server, text, sizeof server);
}

static bool receive(int fd, void *bytes, size_t size)
{
    for (long got; size; bytes = (char *)bytes + got, size -= got) {
        if ((got = SYSCALL(read, fd, bytes, size)) == -EINTR)
            got = 0;
        else if (got <= 0)
            return false;
    }
    return true;
}

static struct reply *make_reply(uint64_t count, uint64_t text_size)
{
    bool is_sane = count < MAX_REPLY && text_size < MAX_REPLY;
    struct reply *reply = is_sane ? memory_allocate(sizeof *reply + count * sizeof(struct function) + text_size) : NULL;

    if (reply)
        *reply = (struct reply){NULL, count, text_size};
    return reply;
}

static struct reply *request_names(int fd, uintptr_t address)
{
    struct sockaddr_un place = {AF_UNIX, {0}};
    struct request request = {.address = address, .wants_all = !load_relaxed(replies)};
    struct timeval timeout = {TIMEOUT_SECONDS, 0};
    uint64_t sizes[2];
    long error;

    memcpy(place.sun_path + 1, server, WORD_SIZE);
    memcpy(request.secret, server + WORD_SIZE, WORD_SIZE);
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    SYSCALL(setsockopt, fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    do
        error = SYSCALL(connect, fd, &place, offsetof(struct sockaddr_un, sun_path) + 1 + WORD_SIZE);
    while (error == -EINTR);
    if (error || SYSCALL(sendto, fd, &request, sizeof request, MSG_NOSIGNAL, NULL, 0) != sizeof request
        || !receive(fd, sizes, sizeof sizes))
        return NULL;
    struct reply *reply = make_reply(sizes[0], sizes[1]);
    if (reply && !receive(fd, reply->functions, reply->count * sizeof(struct function) + reply->text_size)) {
        memory_free(reply);
        return NULL;
    }
    return reply;
}

static struct reply *ask_recorder(uintptr_t address)
{
    if (!server[0])
        read_server_variable();
    if (!server[0] || load_relaxed(is_unanswered))
        return NULL;
    int fd = SYSCALL(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return NULL;
    struct reply *reply = request_names(fd, address);
    SYSCALL(close, fd);
    if (!reply)
        store_relaxed(is_unanswered, true);
    return reply;
}

/* Make a reply for one function when the recorder does not answer. */
static struct reply *name_by_address(uintptr_t address, bool is_recorded)
{
    struct reply *reply = make_reply(1, sizeof "0x" + 16);

    tracer_note("a program could not ask the recorder for its functions' names, so %s",
        is_recorded ? "they are named by address, and none is excluded" : "none matched --include");
    if (reply) {
        size_t size = 1 + snprintf((char *)(reply->functions + 1), reply->text_size, "%#lx", (unsigned long)address);

        reply->functions[0] = (struct function){address, .size = is_recorded ? size : 0};
    }
    return reply;
}

static void insert(struct function_table *table, const struct function *function)
{
    size_t slot = function_slot(function->address);

    while (table->slots[slot & table->mask])
        slot++;
    store_release(table->slots[slot & table->mask], function);
    table->used++;
}

static bool make_room(size_t more)
{
    const struct function_table *old = function_table;
    size_t size = 256, needed = 2 * (more + (old ? old->used : 0));

    if (old && needed <= old->mask)
        return true;
    while (size <= needed)
        size *= 2;
    struct function_table *table = memory_allocate(sizeof *table + size * sizeof *table->slots);
    if (!table)
        return false;
    table->mask = size - 1;
    for (size_t slot = 0; old && slot <= old->mask; slot++)
        if (old->slots[slot] && old->slots[slot]->address)
            insert(table, old->slots[slot]);
    store_release(function_table, table);
    return true;
}

static void insert_missing(const struct reply *reply)
{
    for (const struct function *each = reply->functions; each < reply->functions + reply->count; each++)
        if (each->address && !function_find(each->address))
            insert(function_table, each);
}

static const char *names_of(const struct reply *reply)
{
    return (const char *)(reply->functions + reply->count);
}

/* Whether `old` is for a library that has been unloaded, and has the same names as `new`. */
static bool can_reuse(const struct reply *old, const struct reply *new)
{
    if (old->count != new->count || old->text_size != new->text_size)
        return false;
    for (size_t i = 0; i < old->count; i++)
        if (old->functions[i].address || old->functions[i].size != new->functions[i].size)
            return false;
    return !memcmp(names_of(old), names_of(new), old->text_size);
}

/* Take over a reply, and return the one that now holds its functions. A reply cannot be freed once it is in the table,
 * so a library that is loaded again and again uses its old reply each time. */
static struct reply *keep_reply(struct reply *reply)
{
    for (struct reply *old = replies; old; old = old->next) {
        if (can_reuse(old, reply)) {
            for (size_t i = 0; i < old->count; i++)
                store_relaxed(old->functions[i].address, reply->functions[i].address);
            memory_free(reply);
            return old;
        }
    }
    for (struct function *each = reply->functions; each < reply->functions + reply->count; each++)
        each->name = names_of(reply) + (uintptr_t)each->name;
    reply->next = replies;
    store_release(replies, reply);
    return reply;
}

const struct function *function_learn(uintptr_t address, bool records_unnamed)
{
    lock_take(&table_lock);
    const struct function *function = function_find(address);
    lock_release(&table_lock);
    if (function)
        return function;

    struct reply *reply = ask_recorder(address) ?: name_by_address(address, records_unnamed);
    if (!reply)
        return NULL;
    lock_take(&table_lock);
    if (make_room(reply->count))
        insert_missing(keep_reply(reply));
    else
        memory_free(reply);
    function = function_find(address);
    lock_release(&table_lock);
    return function;
}

/* Set the address of each function that is no longer mapped to 0. Returns whether there was any. */
static bool clear_unmapped(struct reply *reply)
{
    uintptr_t page = 0;
    bool is_page_gone = false, has_cleared = false;
    unsigned char unused;

    for (struct function *each = reply->functions; each < reply->functions + reply->count; each++) {
        if (!each->address)
            continue;
        if ((each->address & -page_size()) != page) {
            page = each->address & -page_size();
            is_page_gone = SYSCALL(mincore, page, 1, &unused) == -ENOMEM;
        }
        if (is_page_gone) {
            store_relaxed(each->address, 0);
            has_cleared = true;
        }
    }
    return has_cleared;
}

/* This gives back the slots of the functions that are gone. */
static void refill_table(void)
{
    for (size_t slot = 0; slot <= function_table->mask; slot++)
        store_relaxed(function_table->slots[slot], NULL);
    function_table->used = 0;
    for (const struct reply *reply = replies; reply; reply = reply->next)
        insert_missing(reply);
}

void functions_forget_unmapped(void)
{
    bool has_cleared = false;

    lock_take(&table_lock);
    for (struct reply *reply = replies; reply; reply = reply->next)
        has_cleared |= clear_unmapped(reply);
    if (has_cleared)
        refill_table();
    lock_release(&table_lock);
}

/* Another thread may have been changing the table. The child then asks again for the functions that are missing. */
void functions_after_fork(void)
{
    lock_release(&table_lock);
}
